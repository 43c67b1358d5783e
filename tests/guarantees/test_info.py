import sys

import roundel


def test_info_names_the_paths_and_the_limits(jobs):
    done = jobs.run(sys.executable, "-m", "roundel", "info")
    assert (done.returncode, done.stderr) == (0, "")
    for words in (roundel.__version__, "memfd", "1,024 ranks", "shared arrays", "Long messages"):
        assert words in done.stdout
