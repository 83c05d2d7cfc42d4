import os
from contextlib import closing

import pytest
from hypothesis import HealthCheck, settings

from stream_explainer.detection.model import Model
from stream_explainer.runtime.files.source import FileSource
from stream_explainer.training.labels import read_labels
from stream_explainer.training.train import train_model
from tests.recording import RECORDING_DIRECTORY
from tests.services.deployment import DeploymentFixture
from tests.services.kafka import run_broker

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
# pyproject.toml does the same for this process.
os.environ["PYTHONWARNINGS"] = "error::DeprecationWarning:/stream_explainer.*/"


def pytest_addoption(parser):
    parser.addoption("--update-golden", action="store_true", help="Rewrite the golden files.")


@pytest.fixture(scope="session")
def model_path(tmp_path_factory):
    """The default model, trained on the CSV files of the recording's training part."""
    labels = read_labels([RECORDING_DIRECTORY / "train/labels.csv"])
    model, _ = train_model(FileSource([RECORDING_DIRECTORY / "train/csv"]), labels, validate=False)
    path = tmp_path_factory.mktemp("model") / "model.sem"
    model.save(path)
    return path


@pytest.fixture(scope="session")
def recording_model(model_path):
    return Model.load(model_path)


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    with run_broker(tmp_path_factory.mktemp("kafka")) as address:
        yield address


@pytest.fixture
def site(broker, tmp_path, model_path):
    with closing(DeploymentFixture(broker, tmp_path, model_path)) as site:
        yield site
