"""Run the engine under the sanitizers. Needs GCC, Meson, Ninja and the test dependencies.

    python scripts/sanitize.py [address | thread]

address  builds Roundel with AddressSanitizer and UBSan, and runs tests on real ranks with it.
thread   runs tests/engine/threads.c under ThreadSanitizer. It then breaks the engine in three ways,
         to show that the harness notices.

Everything is built in a temporary folder.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
HARNESS = ROOT / "tests/engine/threads.c"
HARNESS_FOLDERS = ["os", "memory", "core", "routes/shm"]
TESTS = [
    "tests/engine",
    "tests/guarantees/test_arrays_left_alone.py",
    "tests/guarantees/test_disagreement.py::test_pairwise_counts",
    "tests/guarantees/test_forks.py",
    "tests/guarantees/test_failure.py::test_a_failure_wakes_every_thread",
    "tests/guarantees/test_failure.py::test_an_operators_error_reaches_all_ranks",
]
LOST = "a wake-up was lost"
# A file of the engine, its text, what replaces that, and what the harness must then say.
BREAKAGES = [
    (
        "routes/shm/ring.h",
        "++ring->slot, memory_order_release",
        "++ring->slot, memory_order_relaxed",
        "ThreadSanitizer: data race",
    ),
    (
        "routes/shm/publish.c",
        "2 * number + 2, memory_order_release",
        "2 * number + 2, memory_order_relaxed",
        "ThreadSanitizer: data race",
    ),
    ("routes/shm/packets.c", "link->has_news = true;", "", LOST),
]


def without_random_addresses():
    """The sanitizers of older compilers can't start where the kernel scatters memory widely."""
    prefix = ["setarch", "--addr-no-randomize"]
    works = shutil.which(prefix[0]) and not subprocess.run([*prefix, "true"]).returncode
    return prefix if works else []


def quietly(*command):
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        sys.exit(done.stdout)
    return done.stdout.strip()


def address(folder):
    meson = sys.executable, "-m", "mesonbuild.mesonmain"
    build, site = folder / "build", folder / "site"
    quietly(
        *(*meson, "setup", build, ROOT, "-Db_sanitize=address,undefined", "-Db_lundef=false"),
        *("-Doptimization=1", "-Ddebug=true", "-Dc_args=-fno-sanitize-recover=all"),
        *(f"-Dpython.platlibdir={site}", f"-Dpython.purelibdir={site}"),
    )
    quietly(*meson, "install", "-C", build)
    runtimes = [quietly("gcc", f"-print-file-name=lib{name}.so") for name in ("asan", "stdc++")]
    environment = {
        **os.environ,
        "PYTHONPATH": str(site),
        "PYTHONMALLOC": "malloc",
        "LD_PRELOAD": " ".join(runtimes),
        # Reports go to files, or one from a rank that is meant to fail would be missed.
        "ASAN_OPTIONS": f"detect_leaks=0:malloc_context_size=5:log_path={folder}/report",
        "UBSAN_OPTIONS": f"print_stacktrace=1:log_path={folder}/report",
    }
    is_ours = f"from roundel.engine import _native as n; assert n.__file__.startswith('{site}')"
    commands = [
        ["-c", is_ours],
        ["-m", "pytest", "-q", "-p", "no:cacheprovider", "-n", "3", "-m", "not slow", *TESTS],
        ["scripts/soak.py", "--seconds", "8"],
    ]
    python = *without_random_addresses(), sys.executable
    failed = any(
        subprocess.run([*python, *command], cwd=ROOT, env=environment).returncode
        for command in commands
    )
    reports = [path.read_text() for path in folder.glob("report.*")]
    if failed or reports:
        sys.exit("\n".join([*reports, "Failed under AddressSanitizer and UBSan."]))


def build_harness(engine):
    wrapped = re.findall(r"__wrap_(\w+)", HARNESS.read_text())
    quietly(
        *("gcc", "-std=c11", "-O1", "-g", "-fsanitize=thread", "-Wall", "-Wextra", "-Werror"),
        *("-I", engine, HARNESS, "-o", engine / "harness"),
        *(source for folder in HARNESS_FOLDERS for source in engine.glob(f"{folder}/*.c")),
        *(f"-Wl,--wrap={name}" for name in wrapped),
    )


def run_harness(engine, *arguments, **variables):
    return subprocess.run(
        [*without_random_addresses(), engine / "harness", *arguments],
        env={**os.environ, "TSAN_OPTIONS": "halt_on_error=1", **variables},
        capture_output=True,
        text=True,
        timeout=100,
    )


def thread(folder):
    engine = Path(shutil.copytree(ROOT / "src/roundel/engine", folder / "engine"))
    build_harness(engine)
    for arguments in ([], ["sparse"]):
        done = run_harness(engine, *arguments)
        if done.returncode:
            sys.exit(f"{done.stderr}\nFailed under ThreadSanitizer.")
        print(f"ThreadSanitizer found nothing in {done.stdout.strip()}.", flush=True)
    for name, text, replacement, words in BREAKAGES:
        source = (engine / name).read_text()
        if text not in source:
            sys.exit(f"{name} no longer holds {text!r}; update BREAKAGES")
        (engine / name).write_text(source.replace(text, replacement, 1))
        build_harness(engine)
        haste = {"LOST_AFTER_SECONDS": "1"} if words == LOST else {}  # a stall would pass for that
        if words not in run_harness(engine, **haste).stderr:
            sys.exit(f"The harness did not notice that {name} was broken.")
        print(f"With {name} broken on purpose, it says: {words}", flush=True)
        (engine / name).write_text(source)


if __name__ == "__main__":
    checks = {"thread": thread, "address": address}
    if not set(sys.argv[1:]) <= checks.keys():
        sys.exit(__doc__)
    for name in sys.argv[1:] or checks:
        with tempfile.TemporaryDirectory() as folder:
            checks[name](Path(folder))
