"""Snapshots of how the current code reads a released file, in the form stored in `record.json`."""

from pathlib import Path

import msgspec
import numpy as np

from stream_explainer import TextExplainer, TextModel
from stream_explainer.detection.model_bundle import read_models
from stream_explainer.telemetry.windows import Windows
from stream_explainer.training.feedback import store

RELEASED_DIRECTORY = Path(__file__).parent
RECORD, INPUT = "record.json", "windows.npz"
TEXTS = ["cn042: /var is out of disk space", "LINK DOWN on port 7", "磁盘", "nothing known"]


def load_windows(model, directory):
    with np.load(directory / INPUT) as file:
        names, values, busy = file["metrics"].tolist(), file["values"], file["busy"]
    values, zeros = values[:, [names.index(name) for name in model.schema.names]], np.zeros(len(busy), int)
    return Windows(np.full(len(busy), "n1", object), zeros, zeros, busy, values)


def build_snapshot(path):
    if path.suffix == store.FEEDBACK_SUFFIX:
        return _snapshot_feedback(path)
    if path.stem == "text":
        return _snapshot_text_model(TextModel.load(path))
    return [_snapshot_model(model, path.parent) for model in read_models(path)]


def _snapshot_model(model, directory):
    predictions, distractors = model.classify_windows(load_windows(model, directory)), model.distractors
    return {
        "version": model.version,
        "header": msgspec.to_builtins(model.header, order="deterministic"),
        "distractors": [distractors.nodes, distractors.starts_us, distractors.jobs, distractors.busy],
        "distractor_means": distractors.values.mean(axis=2, dtype=float),
        "classes": predictions.classes,
        "labels": predictions.label,
        "probabilities": predictions.probabilities.round(6),
        "raised": predictions.raised,
        "blind": predictions.unevaluable,
        "missing": predictions.missing,
    }


def _snapshot_text_model(model):
    explanations = TextExplainer(model).explain_many(TEXTS)
    return {
        "version": model.version,
        "classes": model.classes,
        "words": model.words,
        "verdicts": [(explanation.label, explanation.margin) for explanation in explanations],
    }


def _snapshot_feedback(path):
    record, blocks = store.read_feedback_file(path)
    keys = ("columns", "nodes", "times", "jobs", "values", "residuals")
    fields = dict(zip(keys, keys, strict=True)) | {"times": "event_times_us"}
    return {
        "mark": record,
        "blocks": [{key: getattr(block, name) for key, name in fields.items()} for block in blocks],
    }


def encode_snapshot(snapshot):
    """Encode `snapshot` as JSON. NaN becomes null."""
    return msgspec.json.encode(snapshot, enc_hook=np.ndarray.tolist)
