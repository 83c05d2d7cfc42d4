"""Evaluation of a classifier on ready windows: precomputed arrays with arbitrary classes."""

import zipfile
import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from stream_explainer.detection.comte.logistic_regression import fit_sparse_logistic
from stream_explainer.detection.features.sklearn_transformer import WindowFeatures, validate_windows
from stream_explainer.detection.predictions import HEALTHY, MAX_FAULTS
from stream_explainer.errors import UserError
from stream_explainer.evaluation.background_set import BackgroundSet
from stream_explainer.evaluation.detection_metrics import score_classification
from stream_explainer.evaluation.explanation_metrics import ExplanationEvaluator
from stream_explainer.evaluation.model_adapters import ClassifierAdapter
from stream_explainer.evaluation.results import ModelEvaluation
from stream_explainer.evaluation.study import Plan, Progress
from stream_explainer.evaluation.window_samples import WindowSample
from stream_explainer.explain import input_validation

MAX_UNPACKED_BYTES = 2**30
_REQUIRED_ARRAYS = ("x_train", "y_train", "x_test", "y_test")


class ReadyWindows(NamedTuple):
    """A training and a test set of windows, and the names of their metrics."""

    x_train: np.ndarray  # (windows, metrics, steps)
    y_train: np.ndarray  # (windows,) str
    x_test: np.ndarray
    y_test: np.ndarray
    metrics: Sequence[str]


def read_ready(path: Path) -> ReadyWindows:
    """Read ready windows from an .npz file.

    Parameters
    ----------
    path : Path
        A file of at most 1 GiB unpacked. It has `x_train` and `x_test` of shape (windows, metrics, steps),
        `y_train` and `y_test` of shape (windows,), and optionally the names `metrics`. Array names are
        case-insensitive.

    Returns
    -------
    ReadyWindows
        The windows as float32 and the labels as strings.

    Raises
    ------
    UserError
        If the file is unreadable or too large, or an array is missing or invalid.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            size_bytes = sum(member.file_size for member in archive.infolist())
        if size_bytes > MAX_UNPACKED_BYTES:
            raise UserError(
                f"It unpacks to {size_bytes:,} bytes; the limit is {MAX_UNPACKED_BYTES >> 30} GiB. "
                "Save fewer windows."
            )
        with np.load(path, allow_pickle=False) as file:
            expected = (*_REQUIRED_ARRAYS, "metrics")
            return _validate_arrays(
                {name.lower(): file[name] for name in file.files if name.lower() in expected}
            )
    except UserError as error:
        raise UserError(f"{path}: {error}") from error
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror or error}.") from error
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, MemoryError) as error:
        raise UserError(
            f"Cannot read {path} ({error}). Write it with numpy.savez, from arrays of numbers and of str."
        ) from error


def evaluate_ready(
    name: str, model: Any, data: ReadyWindows, plan: Plan, progress: Progress
) -> ModelEvaluation:
    """Score a classifier and its explanations on the test windows.

    Parameters
    ----------
    name : str
        The model's name in the result.
    model : object
        A classifier with `classes_` and `predict_proba`, fitted on the training windows of `data`.
    data : ReadyWindows
        The training windows, which supply distractors and neighbours, and the test windows.
    plan : Plan
        The settings for evaluating explanations.
    progress : Progress
        The progress callbacks.

    Returns
    -------
    ModelEvaluation
        Its fields are those of an entry of `models` in `evaluate --json`.
    """
    samples = _classify_samples(model, data.x_test, data.y_test)
    background = BackgroundSet(_classify_samples(model, data.x_train, data.y_train))
    adapter = ClassifierAdapter(name, model, data.metrics, background, **plan.search)
    if plan.target is not None:
        input_validation.find_class_index(plan.target, list(adapter.classes))  # raises for an unknown class
    elif HEALTHY in adapter.classes:
        plan = replace(plan, target=HEALTHY)
    window_counts = Counter((sample.label, sample.label, sample.predicted_label) for sample in samples)
    evaluation = ModelEvaluation(name, score_classification(window_counts), None)
    if plan.windows:
        evaluator = ExplanationEvaluator(adapter, samples, plan, progress)
        evaluation.explanations = [evaluator.compute_metrics("training")]
    return evaluation


def fit_paper_classifier(name: str, x: np.ndarray, y: np.ndarray, seed: int = 0) -> Pipeline:
    """Fit the CoMTE paper's classifier `name`, `forest` or `logistic`, on the windows `x` and labels `y`.

    `x` has the shape (windows, metrics, steps). `seed` seeds the forest.
    """
    if name == "forest":
        return make_pipeline(WindowFeatures(), RandomForestClassifier(random_state=seed)).fit(x, y)
    if name != "logistic":
        raise UserError(f"The detector for ready windows must be forest or logistic, got {name!r}.")
    features, scaler = WindowFeatures(), StandardScaler()
    classifier = fit_sparse_logistic(scaler.fit_transform(features.fit_transform(x)), y)
    return make_pipeline(features, scaler, classifier)


def _validate_arrays(arrays: Mapping[str, np.ndarray]) -> ReadyWindows:
    if missing := [name for name in _REQUIRED_ARRAYS if name not in arrays]:
        raise UserError(
            f"It has no {missing[0]}. Save the arrays {', '.join(_REQUIRED_ARRAYS)} and optionally metrics."
        )
    (x_train, y_train), (x_test, y_test) = _validate_split(arrays, "train"), _validate_split(arrays, "test")
    if x_train.shape[1:] != x_test.shape[1:]:
        raise UserError(
            f"The (metrics, steps) of x_train are {x_train.shape[1:]}, but of x_test {x_test.shape[1:]}."
        )
    if len(set(y_train)) < 2:
        raise UserError(f"y_train must have at least 2 classes, got only {y_train[0].item()!r}.")
    if (class_count := len({*y_train, *y_test})) > MAX_FAULTS + 1:
        raise UserError(
            f"y_train and y_test must have at most {MAX_FAULTS + 1} classes, got {class_count:,}."
        )
    names = np.ravel(arrays["metrics"]).astype(str).tolist() if "metrics" in arrays else None
    metric_names = input_validation.validate_metric_names(names, x_train)
    return ReadyWindows(x_train, y_train, x_test, y_test, metric_names)


def _validate_split(arrays: Mapping[str, np.ndarray], split: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the windows of `split` as float32 and its labels as strings, with 1.0 converted to "1"."""
    x, y = validate_windows(arrays[f"x_{split}"]), np.atleast_1d(np.squeeze(arrays[f"y_{split}"]))
    if y.shape != (len(x),) or not len(x):
        raise UserError(
            f"x_{split} has {len(x)} windows and y_{split} the shape {y.shape}. Give each a label."
        )
    if not (np.abs(x) <= np.finfo(np.float32).max).all():
        raise UserError(f"x_{split} has missing or infinite values. Impute them or drop those windows.")
    is_integral = y.dtype.kind == "f" and (np.abs(y) < 2**53).all() and (y == y.round()).all()
    return x.astype(np.float32), (y.astype(int) if is_integral else y).astype(str)


def _classify_samples(model: Any, x: np.ndarray, y: np.ndarray) -> list[WindowSample]:
    predicted_labels = np.asarray(model.classes_)[np.argmax(model.predict_proba(x), axis=1)]
    return list(map(WindowSample, x, map(str, y), map(str, predicted_labels), strict=True))
