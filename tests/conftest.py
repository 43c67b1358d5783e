import os

import pytest
from jobs import Jobs
from ranks import DEFAULT_LAUNCHER, Pools

os.environ["ROUNDEL_TUNING"] = "off"  # the user's own tuning file must not change what is tested
# PyTorch's store looks up the name of each connection, and a lost query would cost it 5 s.
os.environ.setdefault("RES_OPTIONS", "timeout:1 attempts:1")


def pytest_addoption(parser):
    parser.addoption(
        "--launcher",
        default=DEFAULT_LAUNCHER,
        help='the command that starts the shared ranks, such as "mpiexec -n {n}"',
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    is_apart = "ROUNDEL_ROUTE=mpi" in config.getoption("--launcher")
    for item in items:
        if is_apart and item.get_closest_marker("one_machine"):
            item.add_marker(pytest.mark.skip(reason="needs ranks that share memory"))
        if item.get_closest_marker("thorough"):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def ranks(pytestconfig):
    """`ranks(n, fn, *args, timeout=60)` gives the results of `fn(comm, *args)` on n ranks."""
    pools = Pools(pytestconfig.getoption("--launcher"))
    yield pools.run
    pools.close()


@pytest.fixture
def jobs(tmp_path):
    """Starts whole jobs as subprocesses, and ends whatever is left of them."""
    jobs = Jobs(tmp_path)
    yield jobs
    jobs.close()
