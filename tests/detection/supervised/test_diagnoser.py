from dataclasses import replace

import numpy as np
import pytest

from stream_explainer.explain.model_explainer import ModelExplainer
from stream_explainer.training.model_fitting import fit_model
from tests.window_factories import (
    SWITCHES,
    WAKEUPS,
    WORK,
    WRITES,
    build_history,
    build_test_windows,
    build_training_set,
    predict_labels,
)


@pytest.fixture(scope="module")
def model():
    return fit_model(build_training_set("job flood", "job storm", "job leak", "job hoard")).model


def get_swapped_metrics(model, phase, **options):
    windows = build_test_windows(model, phase, **options)
    counterfactual = ModelExplainer(model).explain_window(windows, model.classify_windows(windows), 3)
    assert counterfactual.flipped
    return [model.schema.names[index] for index in counterfactual.indices]


def test_job_transitions_are_healthy(model):
    assert predict_labels(model, *["job", "job", "idle"] * 10) == {"healthy"}


@pytest.mark.parametrize("strength", [0.3, 1, 3])
@pytest.mark.parametrize("context", ["job", "idle"])
@pytest.mark.parametrize(
    ("fault", "cause"), [("flood", "sent::net"), ("storm", "writes::vm"), ("leak", "used::mem")]
)
def test_one_metric_explains_fault(model, fault, cause, context, strength):
    assert predict_labels(model, f"{context} {fault}", strength=strength) == {fault}
    assert get_swapped_metrics(model, f"{context} {fault}", strength=strength) == [cause]


def test_specific_fault_suppresses_general_fault(model):
    predictions = model.classify_windows(build_test_windows(model, "job leak"))
    assert not predictions.raised[:, predictions.classes.index("hoard")].any()
    assert predict_labels(model, "job hoard") == {"hoard"}


def test_simultaneous_faults_are_both_raised(model):
    predictions = model.classify_windows(build_test_windows(model, "job flood leak"))
    assert {predictions.classes[index] for index in np.flatnonzero(predictions.raised.all(axis=0))} == {
        "flood",
        "leak",
    }
    assert sorted(get_swapped_metrics(model, "job flood leak")) == ["sent::net", "used::mem"]


def test_unknown_fault_excludes_shared_side_effects():
    model = fit_model(build_training_set("job flood")).model
    assert predict_labels(model, "job storm") == {"unknown"}
    assert get_swapped_metrics(model, "job storm") == ["writes::vm"]


def test_unknown_fault_with_known_signature():
    assert predict_labels(fit_model(build_training_set("job hoard")).model, "job hoard storm") == {"unknown"}


def test_isolated_side_effect_is_unknown(model):
    windows = build_test_windows(model, "job")
    windows.values[:, model.schema.names.index("switches::cpu")] += 100_000
    assert set(model.classify_windows(windows).label) == {model.classes.index("unknown")}


def test_constant_counter_is_monitored(model):
    assert predict_labels(model, "job lossy") == {"unknown"}
    assert get_swapped_metrics(model, "job lossy") == ["errors::net"]


@pytest.mark.parametrize(("phase", "similar_phase"), [("idle hog", "job"), ("job stall", "idle")])
def test_job_context_separates_fault_from_healthy(phase, similar_phase):
    model = fit_model(build_training_set(phase)).model
    assert predict_labels(model, phase) == {phase.split()[1]}
    assert predict_labels(model, *[similar_phase, "job", "idle"] * 3) == {"healthy"}
    windows = build_test_windows(model, phase)
    counterfactual = ModelExplainer(model).explain_window(windows, model.classify_windows(windows), 0)
    assert counterfactual.distractor.busy[0] == windows.busy[0]


def test_unlabelled_hog_on_idle_node_is_unknown(model):
    assert predict_labels(model, "idle hog") == {"unknown"}


def test_idle_node_without_idle_training_is_healthy():
    model = fit_model(build_history(*["job", "job leak"] * 4)).model
    assert predict_labels(model, "job", "idle", "job") == {"healthy"}
    assert model.classify_windows(build_test_windows(model, "idle")).unevaluable[:, -1].all()
    assert get_swapped_metrics(model, "idle leak") == ["used::mem"]


def test_bursty_fault_is_learnt():
    model = fit_model(build_training_set("job flap")).model
    assert predict_labels(model, "job flap") == {"flap"}
    assert predict_labels(model, *["job", "idle"] * 4) == {"healthy"}


def test_conjunction_gets_two_conditions():
    training_set = build_history(*["job", "job", "job", "job nothing"] * 6)
    phase = (np.arange(len(training_set)) + 1) // 10 % 4
    training_set.windows.values[(phase == 1) | (phase == 3), WORK] += 200
    training_set.windows.values[(phase == 2) | (phase == 3), WRITES] += 200
    description = fit_model(training_set).fit_result.class_descriptions["nothing"]
    assert (
        "work::cpu level over" in description
        and "writes::vm level over" in description
        and " and " in description
    )


def test_label_without_effect_gets_no_rule():
    fitted = fit_model(build_history(*["job"] * 12, "job nothing", *["job"] * 12, "job nothing", "job"))
    assert fitted.fit_result.class_descriptions["nothing"].startswith("nothing")
    assert predict_labels(fitted.model, *["job"] * 8) == {"healthy"}


def test_residual_separates_faults_with_same_signature():
    def build_residual_training_set(seed):
        training_set = build_history(*["job", "job hog", "job", "job hog nothing"] * 8, seed=seed)
        values, (hog, other) = training_set.windows.values, training_set.coverage.T
        random = np.random.default_rng(seed)
        values[:, SWITCHES] *= random.uniform(1, 5, (len(values), 1)) * random.uniform(
            1, 2, values[:, 0].shape
        )
        values[:, WAKEUPS] = (
            values[:, SWITCHES] / 2 + random.normal(0, 20, values[:, 0].shape) + 30 * other[:, None]
        )
        return replace(training_set, faults=("plain", "timed"), coverage=np.c_[hog - other, other])

    model, unseen = fit_model(build_residual_training_set(0)).model, build_residual_training_set(1)
    labels = model.classify_windows(
        unseen.select_metrics([unseen.schema.names.index(name) for name in model.schema.names]).windows
    ).label
    assert (labels == unseen.class_indices)[unseen.class_indices > 0].mean() > 0.95
