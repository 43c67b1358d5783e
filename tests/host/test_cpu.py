"""Cores and caches."""

import pytest

from roundel.host.cpu import cache_per_rank

MIB = 2**20


@pytest.mark.parametrize(
    ("cores", "ranks_per_core", "mebibytes"),
    [("3", 1, 8), ("ff", 1 / 4, 10), ("3", 4, 2.5), ("ff,00ff", 1 / 64, 20)],
)
def test_a_ranks_share_of_the_cache(tmp_path, cores, ranks_per_core, mebibytes):
    (tmp_path / "size").write_text("32768K\n")
    (tmp_path / "shared_cpu_map").write_text(f"{cores}\n")
    assert cache_per_rank(ranks_per_core, str(tmp_path)) == mebibytes * MIB


def test_a_machine_that_hides_its_cache_is_taken_for_a_usual_one(tmp_path):
    assert cache_per_rank(1, str(tmp_path)) == 2.5 * MIB
