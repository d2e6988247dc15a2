import os

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # onnxruntime would otherwise report to its makers.
if "PYTEST_XDIST_WORKER" in os.environ:  # Each core has a worker, so a library's threads would only spin.
    os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture
def scheduler():
    """A real Dask scheduler with two one-thread worker processes, on the loopback address alone."""
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    ) as cluster:
        yield cluster


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="also run the tests that are marked long")


def pytest_runtest_setup(item):
    if item.get_closest_marker("long") and not item.config.getoption("--long"):
        pytest.skip("needs --long")
