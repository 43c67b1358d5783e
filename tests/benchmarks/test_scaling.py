def test_the_engine_counts_messages_writes_and_bytes(load):
    rows = {row[0]: row[2:] for row in load("scaling").rows(4)}
    assert rows["bcast, 8 B"][:4] == ["`direct`", "3", "1", "1"]
    assert rows["allgather, 8 B"][:4] == ["`direct`", "3", "3", "1"]
    assert rows["alltoall, 8 B"][:4] == ["`linear`", "3", "3", "3"]
    # One copy in, three out and one of its own. Each message that came early is copied again.
    assert int(rows["allgather, 8 B"][4]) in (40, 48, 56, 64)
