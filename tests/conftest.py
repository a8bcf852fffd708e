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


@pytest.fixture
def small_parts(monkeypatch):
    """Makes a few thousand rows take as many pieces, loads and hands as a large table does."""
    for name, value in {
        "data.row_groups._MOST_FRAME_ROWS": 700,
        "data.row_groups._RUN_BYTES": 40_000,
        "models.partitioned.spool._MOST_LOAD_ROWS": 2048,
        "models.partitioned.survey._MOST_SAMPLED": 500,
        "models.partitioned.survey._FEWEST_SAMPLED": 500,
        "models.partitioned.survey._MOST_SAMPLES_APART": 3,
    }.items():
        monkeypatch.setattr(f"lossdsl.{name}", value)
