"""Feedback files: an operator's label for an incident, with the node's raw rows, one file per incident.

The rows are stored raw because a later model may use other metrics or another time grid.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from stream_explainer import model_file
from stream_explainer.errors import UserError
from stream_explainer.jobs.job_codes import export_job_ids, import_job_ids
from stream_explainer.telemetry.batch import Rows
from stream_explainer.training.labels import LabelSpan, normalize_label

FEEDBACK_SUFFIX = ".feedback"
_FILE_KIND = "feedback"
type _TimestampUs = Annotated[int, msgspec.Meta(gt=0, lt=2**57)]


class FeedbackRecord(msgspec.Struct, frozen=True):
    """Assigns `label` to `node` from `start_us` to `end_us`. It implies nothing about any other time."""

    incident: str
    node: Annotated[str, msgspec.Meta(min_length=1)]
    start_us: _TimestampUs = msgspec.field(name="start")
    end_us: _TimestampUs = msgspec.field(name="end")
    label: str

    @property
    def span(self) -> LabelSpan:
        """The record as a labelled span."""
        return LabelSpan(self.node, self.start_us, self.end_us, self.label)


class _FeedbackMetadata(msgspec.Struct, omit_defaults=True):
    record: FeedbackRecord = msgspec.field(name="mark")
    columns: list[tuple[str, ...]]  # of each block of rows
    job_ids: list[str] = []  # those that the rows store as hashed codes


class FeedbackStore:
    """The feedback files in `directory`, which is created on the first write."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def list_paths(self) -> list[Path]:
        """Return the paths of the feedback files, sorted."""
        return sorted(self.directory.glob(f"*{FEEDBACK_SUFFIX}"))

    def get_path(self, record: FeedbackRecord) -> Path:
        """Return the path of the file for the incident of `record`."""
        return self.directory / f"{record.incident}{FEEDBACK_SUFFIX}"

    def write_record(self, record: FeedbackRecord, blocks: Sequence[Rows]) -> None:
        """Write `record` and its node's rows, `blocks`, replacing any file for the same incident."""
        arrays = {
            f"{index}/{name}": array
            for index, block in enumerate(blocks)
            for name, array in (
                ("times", block.event_times_us),
                ("jobs", block.jobs),
                ("values", block.values),
                ("residuals", block.residuals),
            )
            if array is not None
        }
        job_ids = sorted({job_id for block in blocks for job_id in export_job_ids(block.jobs)})
        metadata = _FeedbackMetadata(record, [block.columns for block in blocks], job_ids)
        try:
            self.directory.mkdir(exist_ok=True)
            model_file.write_model_file(
                self.get_path(record), _FILE_KIND, msgspec.to_builtins(metadata), arrays
            )
        except (OSError, UserError) as error:
            reason = getattr(error.__cause__ or error, "strerror", error)
            raise UserError(f"Cannot write to the feedback directory {self.directory}: {reason}.") from error


def read_feedback_file(path: Path) -> tuple[FeedbackRecord, list[Rows]]:
    """Return the record and the rows in the feedback file `path`. Raise `UserError` if it is invalid."""
    try:
        with model_file.open_model_file(path, _FILE_KIND) as contents:
            metadata = msgspec.convert(contents.meta, _FeedbackMetadata)
            record = metadata.record
            if normalize_label(record.label) != record.label:
                raise ValueError(f"mark.label must be in lower case and NFKC form, got {record.label!r}")
            if record.end_us <= record.start_us:
                raise ValueError(f"mark.end must exceed mark.start ({record.start_us}), got {record.end_us}")
            import_job_ids(metadata.job_ids)
            return record, [
                _read_block(contents.arrays, index, record.node, columns)
                for index, columns in enumerate(metadata.columns)
            ]
    except UserError as error:
        if error.__cause__ is None:  # the file is intact, but has another kind or format version
            raise
        raise UserError(
            f"The feedback file {path} is unreadable, truncated or corrupt. Restore it or delete it."
        ) from error


def _read_block(arrays: Mapping[str, np.ndarray], index: int, node: str, columns: tuple[str, ...]) -> Rows:
    times_us = arrays[f"{index}/times"].astype(np.int64).ravel()
    jobs = arrays[f"{index}/jobs"].astype(np.int64).reshape(len(times_us))
    shape = len(times_us), len(columns)
    values = arrays[f"{index}/values"].astype(float).reshape(shape)
    if (residuals := arrays.get(f"{index}/residuals")) is not None:
        residuals = residuals.astype(float).reshape(shape)
    return Rows.build_for_node(node, columns, times_us, jobs, values, residuals)
