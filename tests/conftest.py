import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def _session_cluster():
    pytest.importorskip("distributed")
    from lossdsl.cluster import local_cluster

    with local_cluster(2) as client:
        yield client


@pytest.fixture
def cluster(_session_cluster):
    """A Dask client with two worker processes on loopback."""
    _session_cluster.wait_for_workers(2, timeout=60)
    with _session_cluster.as_current():
        yield _session_cluster
