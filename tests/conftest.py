import os

import pytest
from hypothesis import HealthCheck, settings

import tenfold.extend  # noqa: F401  # What a test defines is then not built in.
from tenfold.compiler.request import why_no_gpu
from tenfold.support import registry

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Its threads spin, and tests run side by side.

settings.register_profile(
    "tenfold",
    derandomize=True,
    deadline=None,
    database=None,
    print_blob=True,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("tenfold")


@pytest.fixture(scope="session", autouse=True)
def temporary_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TENFOLD_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def own_definitions(monkeypatch):
    """What a test defines would last as long as the process."""
    monkeypatch.setattr(registry, "_program", list(registry._program))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (reason := why_no_gpu()):
        pytest.skip(reason)
