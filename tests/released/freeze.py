"""Write the files of a new format version, once, before its release. Never write them again.

python -m tests.released.freeze
"""

from dataclasses import replace

import numpy as np
from msgspec import structs

from stream_explainer import model_file, train_text_model
from stream_explainer.detection.model import Model
from stream_explainer.detection.model_bundle import save_models
from stream_explainer.detection.registry import DETECTORS
from stream_explainer.telemetry.batch import Rows
from stream_explainer.telemetry.node_types import Hardware, NodeType
from stream_explainer.time_conversion import SECOND_US
from stream_explainer.training.feedback.store import FeedbackRecord, FeedbackStore
from stream_explainer.training.model_fitting import fit_model
from tests.released.snapshots import INPUT, RECORD, RELEASED_DIRECTORY, build_snapshot, encode_snapshot
from tests.window_factories import SCHEMA, SENT, USED, build_history, build_training_set

PHASES = ("job", "idle", "job flood", "job leak", "job hog", "job storm", "job flood leak", "job leak", "job")
DISTRACTOR_COUNT = 4


def write_input(directory):
    """Write a window of each phase. The last two lack a metric, with and without a substitute."""
    windows = [build_history(phase, seed=1 + index, seconds=45).windows for index, phase in enumerate(PHASES)]
    values, busy = (
        np.concatenate([getattr(phase_windows, name) for phase_windows in windows])
        for name in ("values", "busy")
    )
    values[-2, USED] = values[-1, SENT] = np.nan
    np.savez_compressed(directory / INPUT, metrics=SCHEMA.names, values=values, busy=busy)


def write_models(directory):
    """Two of the faults share a signature, so that training uses every stage of the diagnoser."""
    training_set = build_training_set("job flood", "job leak", "job hog", "job hog nothing")
    flood, hog, leak, other = training_set.coverage.T
    training_set = replace(training_set, coverage=np.c_[flood, hog - other, leak, other])
    typed_models = []
    for name in DETECTORS:
        # A forest that is trained to separate those two faults is too large for a fixture.
        model = fit_model(
            build_training_set("job flood", "job leak") if name == "forest" else training_set, name
        ).model
        distractors = model.distractors[
            np.linspace(0, len(model.distractors) - 1, DISTRACTOR_COUNT).astype(int)
        ]
        Model(model.header, model.detector, distractors).save(directory / f"{name}.sem")
        node_type = NodeType(Hardware(4 << len(typed_models), 10**6), frozenset({f"n{len(typed_models)}"}))
        typed_models.append(
            Model(structs.replace(model.header, node_type=node_type), model.detector, distractors)
        )
    save_models(typed_models[:2], directory / "two-node-types.sem")


def write_text_model(directory):
    texts = ["disk is full", "no disk space", "磁盘已满", "link is down", "no link on port", "fan failed"]
    train_text_model(texts, ["storage"] * 3 + ["network"] * 2 + ["cooling"]).save(directory / "text.sem")


def write_feedback(directory):
    times, jobs = (1_800_000_000 + np.arange(3)) * SECOND_US, np.array([0, 7, 7])
    values, huge = np.array([[1.5, 2], [np.nan, 3], [4, 5]]), np.full((3, 1), 2.0**60)
    blocks = [
        Rows.build_for_node("n1", ("used::mem", "total::mem"), times, jobs, values, None),
        Rows.build_for_node("n1", ("sent::net",), times, jobs, huge, np.array([[0.0], [1], [2]])),
    ]
    FeedbackStore(directory).write_record(
        FeedbackRecord("52ab", "n1", int(times[0]), int(times[-1]), "leak"), blocks
    )


if __name__ == "__main__":
    directory = RELEASED_DIRECTORY / f"format-{model_file.FORMAT_VERSION}"
    directory.mkdir()
    for write in (write_input, write_models, write_text_model, write_feedback):
        write(directory)
    files = sorted(path for path in directory.iterdir() if path.name != INPUT)
    lines = [b'"%b": %b' % (path.name.encode(), encode_snapshot(build_snapshot(path))) for path in files]
    (directory / RECORD).write_bytes(b"{\n%b\n}\n" % b",\n".join(lines))
