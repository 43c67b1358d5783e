import platform

import ml_dtypes
import numpy as np
import pytest
from scenarios import run

from roundel.engine import _native, native

CHOICES = ["portable", "neon" if platform.machine() == "aarch64" else "avx2"]


def needs(kernels):
    if kernels == "avx2" and native.KERNELS != "avx2":
        pytest.skip("this processor has no AVX2")


def operands(dtype):
    """Every value against each special one, its neighbours and random ones."""
    every, random = np.arange(1 << 16, dtype=np.uint16), np.random.default_rng(0)
    info = ml_dtypes.finfo(dtype)
    special = [0.0, -0.0, 1, -1, 0.5, np.inf, -np.inf, np.nan, info.max, info.smallest_subnormal]
    others = [np.full(1 << 16, value, dtype).view(np.uint16) for value in special]
    others += [every, every + 1, every ^ 0x8000, *(random.permutation(every) for _ in range(12))]
    return np.tile(every, len(others)).view(dtype), np.concatenate(others).view(dtype)


@pytest.mark.parametrize("kernels", CHOICES)
def test_16_bit_floats_give_numpys_bits(kernels):
    def main(comm):
        assert _native.choose_kernels(kernels == "portable") == kernels
        tails = [slice(start, start + length) for start in (15_001, 70_000) for length in range(35)]
        for dtype in (np.float16, ml_dtypes.bfloat16):
            pair = operands(dtype)
            for op in (np.add, np.multiply):
                for part in [slice(None), *tails]:
                    got = comm.allreduce(pair[comm.rank][part], op=op)
                    with np.errstate(all="ignore"):
                        right = op(pair[0][part], pair[1][part])
                        both_nan = np.isnan(got) & np.isnan(right)
                    assert np.all((got.view(np.uint16) == right.view(np.uint16)) | both_nan)

    needs(kernels)
    run(main, 2)


@pytest.mark.parametrize("kernels", CHOICES)
def test_copies_at_every_alignment_move_their_bytes_and_no_others(kernels):
    def main(comm):
        source = np.random.default_rng(0).integers(1, 256, 150_000, np.uint8)
        _native.choose_kernels(kernels == "portable")
        for cache_bytes in (1 << 30, 0):
            _native.set_cache_bytes(cache_bytes)
            for start in range(66):
                for length in (511, 512, 513, 575, 4096 + start, 40_000 + start, 140_000 - start):
                    x, target = source[3 * start :][:length], np.zeros(length + 200, np.uint8)
                    out = target[start + 1 : start + 1 + length]
                    comm.allgather(x, out) if start % 2 else comm.sendrecv(x, 0, out, 0)
                    assert np.array_equal(out, x) and np.count_nonzero(target) == length

    needs(kernels)
    run(main, 1)
