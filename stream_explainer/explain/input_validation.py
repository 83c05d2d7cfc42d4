"""Validation of the library's arguments. Every failure is a `UserError` that says how to correct it."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from stream_explainer.errors import UserError, format_suggestion
from stream_explainer.explain.search.swap_evaluator import SearchTarget

_CHOICES = {
    "method": ("fewest", "greedy", "hill_climbing"),
    "distance": ("scaled", "euclidean", "dtw"),
    "reduction": ("sample", "kmeans"),
}
_RANGES: dict[str, tuple[Any, float, float]] = {
    "distractors": (Integral, 1, 10**6),
    "max_candidates": (Integral, 1, 10**9),
    "max_metrics": (Integral, 1, 10**9),
    "budget": (Integral, 1, 10**18),
    "proof_budget": (Integral, 0, 10**18),
    "time_limit": (Real, 0.001, 10**9),
    "tau": (Real, 0, 1),
    "delta": (Integral, 0, 10**4),
    "penalty": (Real, 0, 10**9),
    "restarts": (Integral, 0, 100),
    "max_attempts": (Integral, 1, 10**9),
    "max_iterations": (Integral, 1, 10**6),
    "seed": (Integral, 0, 2**32 - 1),
}
_OPTIONAL = ("max_candidates", "max_metrics", "budget", "time_limit")


def validate_settings(explainer: Any) -> None:
    """Check the type and range of each setting of `explainer`."""
    for name, choices in _CHOICES.items():
        value = getattr(explainer, name)
        if value not in choices:
            raise UserError(f"`{name}` is {value!r}, but must be one of {', '.join(map(repr, choices))}.")
    for name, (number_type, low, high) in _RANGES.items():
        value = getattr(explainer, name)
        if not (value is None and name in _OPTIONAL) and not (
            isinstance(value, number_type) and low <= value <= high
        ):
            type_name = "a whole number" if number_type is Integral else "a number"
            raise UserError(f"`{name}` is {value!r}, but must be {type_name} from {low} to {high:,}.")


def get_model_classes(model: Any) -> list[Any]:
    """Return `model.classes_` as Python values, after checking that `model` is a fitted classifier."""
    name = type(model).__name__
    if not hasattr(model, "predict_proba"):
        raise UserError(f"This {name} has no predict_proba, and the search needs class probabilities.")
    if not hasattr(model, "classes_"):
        raise UserError(f"This {name} has no classes_. Fit it first, or set them in predict_proba's order.")
    classes = [value.item() if isinstance(value, np.generic) else value for value in model.classes_]
    if len(classes) < 2 or any(np.ndim(value) for value in classes):
        raise UserError(f"The model must choose one of at least two classes, but its classes_ are {classes}.")
    return classes


def find_class_index(label: Any, classes: list[Any]) -> int:
    """Return the index of `label` in `classes`."""
    try:
        return classes.index(label)
    except ValueError:
        hint = (
            format_suggestion(label, map(str, classes))
            if isinstance(label, str) and isinstance(classes[0], str)
            else ""
        )
        raise UserError(f"The model has no class {label!r}. Its classes are {classes}.{hint}") from None


def encode_labels(y: Any, classes: list[Any], window_count: int) -> np.ndarray:
    """Return (window_count,): the index in `classes` of each label in `y`, or -1."""
    labels = np.asarray(y, object)
    if labels.shape != (window_count,):
        raise UserError(
            f"There are {window_count} windows, so y needs {window_count} labels, "
            f"but its shape is {labels.shape}."
        )
    class_indices = {value: index for index, value in enumerate(classes)}
    indices = np.array([class_indices.get(label, -1) for label in labels])
    if indices.max() < 0:
        raise UserError(f"No label in y, such as {labels[0]!r}, is one of the model's classes {classes}.")
    return indices


def validate_metric_names(names: Sequence[str] | None, windows: np.ndarray) -> list[str]:
    """Return one name for each metric of `windows`: `names`, or `metric 0` and so on if it is None."""
    count, metric_count, _ = windows.shape
    if not count:
        raise UserError("There are no windows in x to take distractors from.")
    if names is None:
        return [f"metric {index}" for index in range(metric_count)]
    if len(names) != metric_count:
        raise UserError(
            f"There are {len(names)} names for {metric_count} metrics. "
            "The axes are (windows, metrics, steps)."
        )
    return [str(name) for name in names]


def validate_window(window: Any, training_windows: np.ndarray) -> np.ndarray:
    """Return a (metrics, steps) copy of `window`, in a dtype that also holds `training_windows`."""
    try:
        values = np.asarray(window)
        values = values.astype(
            np.result_type(values, training_windows) if values.dtype.kind == "f" else float, "C"
        )
    except (TypeError, ValueError) as error:
        raise UserError(f"A window must be a (metrics, steps) array of numbers ({error}).") from error
    shape = training_windows.shape[1:]
    if values.shape in (shape, (1, *shape)):
        return values.reshape(shape)
    hint = " Transpose it." * (values.shape[::-1] == shape) + " Pass one at a time." * (
        values.shape[1:] == shape
    )
    raise UserError(
        f"A window must be (metrics, steps) = {shape} as in fit(), but this is {values.shape}.{hint}"
    )


def require_finite_values(window: np.ndarray, names: list[str]) -> None:
    """Check that the (metrics, steps) `window` is finite. The error names the metric, from `names`."""
    if not np.isfinite(window).all():
        name = names[np.isfinite(window).all(axis=1).argmin()]
        raise UserError(
            f"{name} has missing values, which a linear model cannot classify. Fill them in first."
        )


def validate_probabilities(output: Any, window_count: int, class_count: int) -> np.ndarray:
    """Return the `output` of `predict_proba` as (window_count, class_count) float64 from 0 to 1."""
    values = np.asarray(output, np.float64)
    if values.shape != (window_count, class_count):
        raise UserError(
            f"predict_proba must return (windows, classes) = {(window_count, class_count)}, "
            f"but gave {values.shape}."
        )
    if not ((values > -1e-3) & (values < 1 + 1e-3)).all():
        raise UserError("predict_proba gave values that are NaN or outside 0 to 1. Return probabilities.")
    return values


def build_no_distractor_error(
    classes: list[Any], label_counts: np.ndarray, search_target: SearchTarget
) -> UserError:
    """Return the error for a `search_target` without distractors. `label_counts` is (classes,)."""
    count = (
        label_counts.sum() - label_counts[search_target.target]
        if search_target.avoid
        else label_counts[search_target.target]
    )
    class_text = f"{'a class other than ' * search_target.avoid}{classes[search_target.target]!r}"
    cause = (
        f"the model misclassifies all {count} windows of {class_text}"
        if count
        else f"there is no window of {class_text}"
    )
    return UserError(
        f"No distractor exists: {cause} in the data given to fit(). Add some that it gets right."
    )
