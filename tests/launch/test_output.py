"""Merging the ranks' output."""

import time

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from roundel.launch.start.output import PROMPT_DELAY, Lines

pieces = st.text("ab\n", min_size=1, max_size=5).map(str.encode)


@settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
@given(st.lists(st.tuples(st.integers(0, 2), pieces)))
def test_each_ranks_lines_arrive_whole_and_in_order(writes):
    shown = bytearray()
    lines = Lines(shown.extend, labels=True)
    for rank, data in writes:
        lines.add(rank, data)
    lines.flush_all()
    for rank in range(3):
        written = b"".join(data for writer, data in writes if writer == rank)
        own = [line[4:] for line in shown.splitlines() if line.startswith(b"[%d] " % rank)]
        assert own == written.splitlines()


def test_one_ranks_bytes_are_unchanged():
    shown, data = bytearray(), bytes(range(256)) * 3
    lines = Lines(shown.extend)
    lines.add(0, data)
    lines.flush_all()
    assert shown == data


def test_a_progress_bar_shows_and_another_rank_starts_a_new_line():
    shown = bytearray()
    lines = Lines(shown.extend)
    lines.add(0, b"\r10%")
    lines.add(1, b"held")
    time.sleep(PROMPT_DELAY)
    lines.show_prompts()
    assert shown == b"\r10%"
    lines.add(1, b" back\n")
    assert shown == b"\r10%\nheld back\n"
