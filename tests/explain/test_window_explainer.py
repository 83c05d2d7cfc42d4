import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline

from stream_explainer import SiteModel, WindowFeatures, WindowSet
from stream_explainer.detection.custom_model import CustomModelAdapter
from stream_explainer.explain.window_explainer import create_explainer
from stream_explainer.training.model_fitting import fit_model
from tests.released.snapshots import RELEASED_DIRECTORY
from tests.window_factories import SCHEMA, build_test_windows, build_training_set


def build_stored_model(training_set):
    return fit_model(training_set).model


def build_custom_model(training_set):
    windows = training_set[training_set.class_indices >= 0]
    data = WindowSet(windows.windows.values, np.where(windows.healthy, "healthy", "flood"), SCHEMA.names)
    classifier = make_pipeline(WindowFeatures(), RandomForestClassifier(10, random_state=0))
    return CustomModelAdapter(SiteModel(classifier.fit(data.x, data.y), data))


@pytest.mark.parametrize(
    ("build_model", "is_slow"), [(build_stored_model, False), (build_custom_model, True)]
)
def test_counterfactual_carries_distractor(build_model, is_slow):
    model = build_model(build_training_set("job flood"))
    explainer, window = create_explainer(model, 5, 10), build_test_windows(model, "job flood")[:1]
    counterfactual = explainer.explain_window(window, model.classify_windows(window), 0)
    distractor, metrics = counterfactual.distractor, list(counterfactual.indices)
    assert explainer.is_slow == is_slow
    assert distractor.values.shape == window.values.shape
    assert not np.shares_memory(distractor.values, model.distractors.values)
    values = window.values.copy()
    values[:, metrics] = distractor.values[:, metrics]
    assert model.classify_windows(replace(window, values=values)).label[0] == 0


def test_unregistered_model_type_is_rejected():
    with pytest.raises(TypeError, match="of type str"):
        create_explainer("model.sem", 5, 10)


def test_stored_model_does_not_import_sklearn():
    code = """
import sys
from stream_explainer.detection.model import Model
from stream_explainer.explain.window_explainer import create_explainer
create_explainer(Model.load(sys.argv[1]), 5, 10)
assert "sklearn" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code, RELEASED_DIRECTORY / "format-1/diagnoser.sem"], check=True)
