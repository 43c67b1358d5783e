"""Algorithms that ranks may mix without knowing."""

import pytest

from roundel import VerificationError, catalog
from roundel.analysis.proof.verify import verify_together
from roundel.runtime.plans import IN_PLACE_TWINS
from roundel.schedule import Setting


@pytest.mark.parametrize(("collective", "name"), IN_PLACE_TWINS)
@pytest.mark.parametrize(
    "sizes", [range(1, 10), pytest.param(range(10, 18), marks=pytest.mark.slow)]
)
def test_each_rank_may_run_either_twin(collective, name, sizes):
    known = catalog(collective)
    for size in sizes:
        verify_together(known[name], known[IN_PLACE_TWINS[collective, name]], Setting(size))


@pytest.mark.parametrize(("other", "fault"), [("pairwise", "can deadlock"), ("bruck", "messages")])
def test_two_right_algorithms_may_not_mix(other, fault):
    known = catalog("alltoall")
    with pytest.raises(VerificationError, match=f"where some ranks run '{other}', .*{fault}"):
        verify_together(known["inplace"], known[other], Setting(4))
