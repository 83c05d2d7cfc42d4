"""A trained model: a detector, the metrics that it reads, and healthy windows for use as distractors."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from stream_explainer import model_file
from stream_explainer.detection.array_serialization import read_array
from stream_explainer.detection.detector import Detector, DetectorScores
from stream_explainer.detection.features.correlated_metrics import CorrelatedMetric
from stream_explainer.detection.predictions import HEALTHY, Predictions
from stream_explainer.detection.registry import get_detector_class
from stream_explainer.errors import UserError
from stream_explainer.jobs.job_codes import export_job_ids, import_job_ids
from stream_explainer.telemetry.node_types import NodeType
from stream_explainer.telemetry.schema import Schema
from stream_explainer.telemetry.windows import Windows

KIND = "telemetry"
_VALUES_PER_CHUNK = 2**20  # small enough for the CPU cache


class ModelHeader(msgspec.Struct, frozen=True):
    """The detector reads the first `primary_metric_count` metrics of `schema`. The rest are substitutes."""

    detector: str
    schema: Schema
    primary_metric_count: int = msgspec.field(name="width")
    substitutes: tuple[CorrelatedMetric, ...] = msgspec.field(name="stand_ins", default=())
    aliases: dict[str, tuple[str, ...]] = {}
    # constant in training; never reported as missing
    optional_metrics: tuple[int, ...] = msgspec.field(name="optional", default=())
    node_type: NodeType | None = None

    def __post_init__(self) -> None:
        metric_count = len(self.schema.metrics)
        if not (
            0 < self.primary_metric_count <= metric_count == len(set(self.schema.names))
            and all(
                0 <= pair.metric < self.primary_metric_count <= pair.substitute < metric_count
                for pair in self.substitutes
            )
            and all(0 <= metric < self.primary_metric_count for metric in self.optional_metrics)
        ):
            raise ValueError(
                f"the header needs {metric_count} distinct metric names and indices within them, got "
                f"width={self.primary_metric_count}, stand_ins={self.substitutes}, "
                f"optional={self.optional_metrics}"
            )


class _ModelMetadata(msgspec.Struct, omit_defaults=True):
    header: ModelHeader
    detector: Any
    distractor_nodes: list[str]
    distractor_job_ids: list[str] = []  # those that are not plain numbers; an empty list is not stored


class Model:
    """A `WindowClassifier` that can be stored. `distractors` are healthy windows on `header.schema`."""

    def __init__(self, header: ModelHeader, detector: Detector, distractors: Windows) -> None:
        self.header, self.detector, self.distractors = header, detector, distractors
        self.schema, self.classes = header.schema, detector.classes
        self.aliases: Mapping[str, Sequence[str]] = header.aliases
        self._is_required = np.arange(len(self.schema.metrics)) < header.primary_metric_count
        self._is_required[list(header.optional_metrics)] = False
        self._job_ids_by_code = {
            code: export_job_ids([code]) for code in np.unique(distractors.jobs).tolist()
        }

    @cached_property
    def version(self) -> str:
        """The digest of the model's file, whether or not it has been saved."""
        return model_file.compute_version(KIND, *self.serialize_contents())

    def classify_windows(self, windows: Windows) -> Predictions:
        """Classify each of `windows` independently of the others. They must be on the model's schema."""
        values, shape = windows.values, (len(self.schema.metrics), self.schema.length)
        if values.shape[1:] != shape:
            raise UserError(
                f"This model classifies windows of (metrics, steps) = {shape}, not {values.shape[1:]}."
            )
        chunk_size = max(1, _VALUES_PER_CHUNK // (shape[0] * shape[1]))
        chunks = (slice(start, start + chunk_size) for start in range(0, max(1, len(values)), chunk_size))
        parts = [self.score_windows(values[chunk], windows.busy[chunk]) for chunk in chunks]
        scores = DetectorScores(*map(np.concatenate, zip(*parts, strict=True)))
        missing = np.isnan(values[:, :, 0]) & self._is_required
        return Predictions(
            self.classes,
            scores.probabilities,
            scores.label,
            scores.raised,
            scores.unevaluable,
            missing,
            scores.features,
        )

    def score_windows(self, values: np.ndarray, busy: np.ndarray) -> DetectorScores:
        """Score (windows, metrics, steps) `values`, with missing metrics computed from their substitutes.

        `busy` is (windows,): the fraction of the steps that have a job.
        """
        primary = np.array(values[:, : self.header.primary_metric_count], np.float32)
        if np.isnan(primary[:, :, 0]).any():
            for pair in self.header.substitutes:
                is_missing = np.isnan(primary[:, pair.metric, 0])
                substitute_values = values[is_missing, pair.substitute].astype(float)
                with np.errstate(over="ignore"):  # an infinity counts as missing
                    primary[is_missing, pair.metric] = substitute_values * pair.scale + pair.offset
        return self.detector.score_windows(primary, busy)

    def copy_distractor(self, index: int) -> Windows:
        """Return a copy of `distractors[index]`, as `Windows` of length 1."""
        distractor = self.distractors[np.array([index])]
        # The process's table of job ids may have evicted this one since the model was loaded.
        import_job_ids(self._job_ids_by_code[int(distractor.jobs[0])])
        return distractor

    def save(self, path: Path) -> None:
        """Write the model to `path` atomically."""
        model_file.write_model_file(Path(path), KIND, *self.serialize_contents())

    @staticmethod
    def load(path: Path) -> Model:
        """Read the model in `path`. Raise `UserError` if the file is unreadable or invalid."""
        with model_file.open_model_file(Path(path), KIND) as contents:
            return Model.build_from_contents(contents)

    @staticmethod
    def build_from_contents(contents: model_file.ModelFileContents) -> Model:
        """Validate the `contents` of a model file and build the model. Raise `ValueError` if invalid."""
        metadata, arrays = msgspec.convert(contents.meta, _ModelMetadata), contents.arrays
        header, distractor_count = metadata.header, len(metadata.distractor_nodes)
        schema = header.schema
        detector = get_detector_class(header.detector).load_state(
            schema.select_metrics(range(header.primary_metric_count)), metadata.detector, arrays
        )
        if detector.classes[0] != HEALTHY or len(set(detector.classes)) < len(detector.classes):
            raise ValueError(f"classes must be distinct and start with {HEALTHY!r}, got {detector.classes}")
        distractors = Windows(
            np.array(metadata.distractor_nodes, object),
            read_array(arrays, "distractors.starts", np.int64, distractor_count),
            read_array(arrays, "distractors.jobs", np.int64, distractor_count),
            read_array(arrays, "distractors.busy", np.float32, distractor_count),
            read_array(
                arrays, "distractors.values", np.float32, distractor_count, len(schema.metrics), schema.length
            ),
        )
        if len(
            invalid := distractors.starts_us[(distractors.starts_us < 0) | (distractors.starts_us >= 2**57)]
        ):
            raise ValueError(f"distractors.starts must be from 0 to 2**57 microseconds, got {invalid[0]}")
        if not (distractors.busy >= 0).all():
            raise ValueError(f"distractors.busy must be at least 0, got {distractors.busy.min()}")
        if np.isinf(distractors.values).any():
            raise ValueError("distractors.values must be finite or NaN, got an infinity")
        import_job_ids(metadata.distractor_job_ids)
        model = Model(header, detector, distractors)
        model.version = contents.version
        return model

    def serialize_contents(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Return the metadata and the arrays of the model's file."""
        metadata, arrays = self.detector.serialize_state()
        distractors = self.distractors
        distractor_arrays = {
            "distractors.jobs": distractors.jobs,
            "distractors.busy": distractors.busy,
            "distractors.values": distractors.values,
            "distractors.starts": distractors.starts_us,
        }
        job_ids = [job_id for job_ids in self._job_ids_by_code.values() for job_id in job_ids]
        model_metadata = _ModelMetadata(self.header, metadata, distractors.nodes.tolist(), job_ids)
        return msgspec.to_builtins(model_metadata, order="deterministic"), arrays | distractor_arrays
