"""The fit finds a known machine again."""

from dataclasses import replace

import pytest

from roundel import Machine, catalog, simulate
from roundel.analysis.simulator.fit import Sample, fit_host, fit_network, networked

HOST = Machine(9e-7, 4e9, overhead=2e-7, reduce_rate=6e9, copy_rate=4e9, call_overhead=2e-6)
CALLS = [("alltoall", "linear"), ("allreduce", "star"), ("allreduce", "segmented_ring")]


def samples(machine, sizes=(8, 4096, 65_536, 2**22)):
    return [
        Sample(algorithm, nbytes, simulate(algorithm, 2, nbytes, machine).seconds)
        for algorithm in (catalog(collective)[name] for collective, name in CALLS)
        for nbytes in sizes
    ]


def test_a_host_is_found_despite_a_spoiled_sample():
    true = samples(HOST)
    found = fit_host([*true, true[0]._replace(seconds=1.0)])
    assert [s.seconds for s in samples(found)] == pytest.approx([s.seconds for s in true], rel=0.1)
    assert found.bandwidth == pytest.approx(4e9, rel=0.1)


def test_a_network_is_found_and_leaves_the_host_alone():
    found = fit_network(samples(networked(HOST, 8e-5, 1e8, 1)), HOST, ranks_per_host=4)
    assert (found.latency, found.bandwidth) == pytest.approx((8e-5, 1e8), rel=0.05)
    assert replace(found, latency=8e-5, bandwidth=1e8) == networked(HOST, 8e-5, 1e8, 4)


def test_a_cache_is_found():
    true = samples(
        replace(HOST, cache_bytes=2**20, memory_rate=2e9), (8, 4096, 2**16, 2**20, 2**24)
    )
    found = samples(fit_host(true), (8, 4096, 2**16, 2**20, 2**24))
    assert [s.seconds for s in found] == pytest.approx([s.seconds for s in true], rel=0.1)
