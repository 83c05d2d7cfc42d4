"""A text model trained on the bundled sample alerts."""

import pytest

from stream_explainer import train_text_model
from stream_explainer.text.csv_reader import SAMPLE_ALERTS_PATH, read_labelled_texts


@pytest.fixture(scope="session")
def alerts():
    return read_labelled_texts(SAMPLE_ALERTS_PATH)


@pytest.fixture(scope="session")
def text_model(alerts):
    return train_text_model(*alerts)


@pytest.fixture(scope="session")
def text_model_path(text_model, tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "alerts.sem"
    text_model.save(path)
    return path
