from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_explainer import model_file
from stream_explainer.detection.model import KIND, Model
from stream_explainer.detection.supervised.signature import THRESHOLD_COUNT
from stream_explainer.errors import UserError
from stream_explainer.explain.model_explainer import ModelExplainer
from stream_explainer.jobs import job_codes
from stream_explainer.jobs.job_id_table import JobIdTable
from stream_explainer.training.model_fitting import fit_model
from tests.window_factories import build_history, build_test_windows, build_training_set, predict_labels

PHASES = ("job", "job flood", "idle", "job leak", "idle hog", "job hog")


def build_ambiguous_training_set():
    """Two of its faults share a signature, so that training uses every stage of the diagnoser."""
    training_set = build_training_set("job flood", "job leak", "job hog", "job hog nothing")
    flood, hog, leak, other = training_set.coverage.T
    return replace(training_set, coverage=np.c_[flood, hog - other, leak, other])


@pytest.fixture(scope="module", params=["diagnoser", "novelty"])
def model(request):
    return fit_model(build_ambiguous_training_set(), request.param).model


def are_predictions_equal(first, second, rows=slice(None)):
    fields = ("probabilities", "label", "raised", "unevaluable", "missing", "features")
    return all(
        np.array_equal(getattr(first, name)[rows], getattr(second, name), equal_nan=True) for name in fields
    )


def test_training_is_deterministic(model):
    assert fit_model(build_ambiguous_training_set(), model.header.detector).model.version == model.version


def test_save_and_load_round_trip(model, tmp_path):
    model.save(tmp_path / "model.sem")
    loaded, windows = Model.load(tmp_path / "model.sem"), build_test_windows(model, *PHASES)
    assert (loaded.version, loaded.schema, loaded.aliases) == (model.version, model.schema, model.aliases)
    assert are_predictions_equal(model.classify_windows(windows), loaded.classify_windows(windows))


def test_distractor_job_id_survives_save_and_eviction(model, tmp_path, monkeypatch):
    def clear_job_id_table():
        monkeypatch.setattr(job_codes, "_TABLE", JobIdTable(max_entries=8, max_characters=100))

    distractor = replace(model.distractors[:1], jobs=job_codes.encode_job_ids(["4119_3"]))
    Model(model.header, model.detector, distractor).save(tmp_path / "model.sem")
    clear_job_id_table()
    loaded = Model.load(tmp_path / "model.sem")
    clear_job_id_table()
    assert job_codes.get_job_id(loaded.copy_distractor(0).jobs[0]) == "4119_3"


@settings(max_examples=40)
@given(st.lists(st.integers(0, 57), max_size=70))
def test_prediction_is_independent_of_batch(model, rows):
    windows, rows = build_test_windows(model, *PHASES), np.array(rows, int)
    windows.values[::5, model.schema.names.index("used::mem")] = np.nan
    assert are_predictions_equal(model.classify_windows(windows), model.classify_windows(windows[rows]), rows)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("extreme", [3e38, -3e38, 1e-45])
def test_extreme_values_give_valid_probabilities(model, extreme):
    windows = build_test_windows(model, "job")
    windows.values[:, :, ::2] = windows.values[:4] = extreme
    windows.values[1::2, model.schema.names.index("used::mem")] = np.nan
    predictions = model.classify_windows(windows)
    assert ((predictions.probabilities >= 0) & (predictions.probabilities <= 1)).all()
    assert all(ModelExplainer(model).explain_window(windows, predictions, row) for row in range(len(windows)))


def test_substitute_replaces_missing_metric(model):
    assert model.aliases["used::mem"] == ("pages::vm",)
    assert "total::mem" not in model.schema.names
    complete = build_test_windows(model, "job leak")
    windows = build_test_windows(model, "job leak", missing="::mem")
    predictions = model.classify_windows(windows)
    assert (
        predictions.label == model.classify_windows(complete).label
    ).all() and not predictions.unevaluable.any()
    assert [model.schema.names[index] for index in np.flatnonzero(predictions.missing[0])] == ["used::mem"]
    counterfactual = ModelExplainer(model).explain_window(windows, predictions, 0)
    assert [model.schema.names[index] for index in counterfactual.indices] == ["pages::vm"]


def test_missing_sampler_uses_remaining_metrics(model):
    assert predict_labels(model, "job", "idle", missing="::net") == {"healthy"}
    assert predict_labels(model, "job leak", missing="::net") == predict_labels(model, "job leak")
    predictions = model.classify_windows(build_test_windows(model, "job", missing="::net"))
    assert [predictions.classes[index] for index in np.flatnonzero(predictions.unevaluable[0])] == [
        "flood"
    ] * ("flood" in model.classes)


@pytest.mark.parametrize("metric", ["errors::net", "pages::vm"])
def test_optional_metric_is_not_reported_missing(model, metric):
    complete, predictions = (
        model.classify_windows(build_test_windows(model, *PHASES, missing=names)) for names in ((), metric)
    )
    assert not predictions.missing.any()
    assert np.array_equal(complete.probabilities, predictions.probabilities)


def test_all_metrics_missing_is_unclassified(model):
    assert predict_labels(model, "job", missing=("::cpu", "::net", "::mem", "::vm")) == {None}


def test_training_ignores_missing_values(model):
    training_set = build_ambiguous_training_set()
    training_set.windows.values[::4, 3:5] = training_set.windows.values[1::9, 5:7] = np.nan
    model_with_gaps = fit_model(training_set, model.header.detector).model
    assert predict_labels(model_with_gaps, "job", "idle") == {"healthy"}
    assert predict_labels(model_with_gaps, "job flood") == predict_labels(model, "job flood")
    assert not np.isnan(model_with_gaps.distractors.values).any()


def test_wrong_window_shape_is_rejected(model):
    with pytest.raises(UserError, match="classifies windows of"):
        model.classify_windows(build_history("job").windows)


@pytest.mark.filterwarnings("error")
@settings(max_examples=150)
@given(st.data())
def test_corrupt_array_is_rejected_or_harmless(model, tmp_path_factory, data):
    metadata, arrays = model.serialize_contents()
    name = data.draw(st.sampled_from(sorted(arrays)))
    array = arrays[name].copy()
    if array.size and data.draw(st.booleans()):
        invalid_values = [-1, 10**6] + [np.nan, np.inf, -np.inf, 0, 3e38] * (array.dtype.kind == "f")
        array.flat[data.draw(st.integers(0, array.size - 1))] = data.draw(st.sampled_from(invalid_values))
    else:
        array = data.draw(
            st.sampled_from([array[:-1], array.ravel(), array[None], (array == 0).astype(np.int16)])
        )
    path = tmp_path_factory.getbasetemp() / "altered.sem"
    model_file.write_model_file(path, KIND, metadata, arrays | {name: array})
    try:
        loaded = Model.load(path)
    except UserError as error:
        assert "damaged" in str(error)
        return
    windows = build_test_windows(loaded, "job flood hog")
    predictions = loaded.classify_windows(windows)
    assert ((predictions.probabilities >= 0) & (predictions.probabilities <= 1)).all()
    assert ModelExplainer(loaded).explain_window(windows, predictions, 0)


@pytest.mark.filterwarnings("error")
def test_threshold_beyond_float32_is_rejected(tmp_path):
    metadata, arrays = fit_model(build_ambiguous_training_set(), "diagnoser").model.serialize_contents()
    metadata["detector"]["rules"][0]["conditions"][0]["thresholds"] = [1e300] * THRESHOLD_COUNT
    model_file.write_model_file(tmp_path / "altered.sem", KIND, metadata, arrays)
    with pytest.raises(UserError, match="damaged"):
        Model.load(tmp_path / "altered.sem")
