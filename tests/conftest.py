import os
import shutil
import tarfile

import pytest
from hypothesis import HealthCheck, Phase, settings
from support import ROOT, SHARED, Workspace, ingest_simulated

import cohortcast
from cohortcast.schema import store

# Shrinking an example that writes a database takes minutes.
settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
    phases=[Phase.explicit, Phase.generate],
)
settings.load_profile("quick")


SLOWEST = ("test_prefect.py", "test_faults.py", "test_report.py", "test_benchmark.py", "test_private_exports.py")


def pytest_configure():
    """Each core has a test process already, and threads that wait for each other would slow them all."""
    os.environ.setdefault("OMP_NUM_THREADS", "1")


def pytest_collection_modifyitems(items):
    """The slowest files go first, so that no core is left with one at the end."""
    items.sort(key=lambda item: item.path.name not in SLOWEST)


@pytest.fixture(scope="session", autouse=True)
def isolated(tmp_path_factory):
    """Keep the tests away from the developer's own database and Prefect settings."""
    for name in ("COHORTCAST_DB", "PREFECT_API_URL", "PREFECT_PROFILE"):
        os.environ.pop(name, None)
    os.environ["PREFECT_HOME"] = str(tmp_path_factory.mktemp("prefect"))


@pytest.fixture(scope="session")
def empty_db(tmp_path_factory):
    path = tmp_path_factory.mktemp("empty") / "empty.duckdb"
    with store.write(path):
        pass
    return path


@pytest.fixture
def new_space(tmp_path_factory, empty_db):
    def make(template=empty_db):
        space = Workspace(tmp_path_factory.mktemp("space"))
        shutil.copy(template, space.db)
        return space

    return make


@pytest.fixture
def space(new_space):
    return new_space()


@pytest.fixture(scope="session")
def simulated_db(tmp_path_factory):
    """Two small simulated cohorts, `adni` and `macc`. Do not write to it."""
    space = Workspace(tmp_path_factory.mktemp("simulated"))
    ingest_simulated(space, "adni", 0.08)
    ingest_simulated(space, "macc", 0.1)
    return space.db


@pytest.fixture(scope="session")
def benchmarked_db(tmp_path_factory, simulated_db):
    """The simulated cohorts with a finished run named `base`. Do not write to it."""
    db = shutil.copy(simulated_db, tmp_path_factory.mktemp("benchmarked") / simulated_db.name)
    cohortcast.benchmark("adni", "macc", "carry-forward,l2c-xgbnw,l2c-delta", run="base", folds=3, workers=1, db=db)
    return db


@pytest.fixture
def simulated(new_space, simulated_db):
    return new_space(simulated_db)


@pytest.fixture
def benchmarked(new_space, benchmarked_db):
    return new_space(benchmarked_db)


@pytest.fixture
def shared():
    if not SHARED.is_dir():
        pytest.skip("the open cohorts are not in ../shared/data")
    return SHARED


@pytest.fixture(scope="session")
def released_folder(tmp_path_factory):
    """The project that tests/released/make.py wrote with release 0.1.0. Do not write to it."""
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(ROOT / "tests/released/0.1.0.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture
def released(tmp_path_factory, released_folder):
    return Workspace(shutil.copytree(released_folder, tmp_path_factory.mktemp("upgraded") / "study"))
