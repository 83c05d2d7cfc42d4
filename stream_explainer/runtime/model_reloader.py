"""Reloading the models when their files are replaced."""

import logging
import time
from collections.abc import Sequence
from pathlib import Path

from stream_explainer.errors import UserError
from stream_explainer.pipeline.model_router import ModelAssignment
from stream_explainer.runtime.config import ModelEntry
from stream_explainer.runtime.model_loader import load_models
from stream_explainer.runtime.status import DaemonStatus
from stream_explainer.text.model import TextModel

log = logging.getLogger(__name__)

_POLL_INTERVAL_SECONDS = 1.0


class ModelReloader:
    """The newest models of `entries` and `text_path` that could be loaded."""

    def __init__(
        self, entries: Sequence[ModelEntry], status: DaemonStatus, text_path: Path | None = None
    ) -> None:
        self._entries, self._status, self._text_path = entries, status, text_path
        self._signatures = self._read_file_signatures()
        self._last_poll_time = time.monotonic()
        self.assignments, self.text_model = self._load_files()

    def reload_changed_models(self) -> bool:
        """Load the files again if they have changed. Return whether `assignments` changed."""
        if time.monotonic() - self._last_poll_time < _POLL_INTERVAL_SECONDS:
            return False
        self._last_poll_time, before, self._signatures = (
            time.monotonic(),
            self._signatures,
            self._read_file_signatures(),
        )
        if self._signatures == before:
            return False
        try:
            loaded, text = self._load_files()
        except UserError as error:
            self._status.reload_failed = True
            log.error(
                "The model file is unusable; the previous model stays in use", extra={"error": str(error)}
            )
            return False
        self._status.reload_failed = False
        if text and self.text_model and text.version != self.text_model.version:
            self.text_model = text
            self._status.reloads += 1
            log.info("Loaded a new text model", extra={"version": text.version})
            for pipeline in self._status.pipelines:
                if pipeline.text_joiner:
                    pipeline.text_joiner.replace_model(text)
        if _get_versions(loaded) == _get_versions(self.assignments):
            return False
        self.assignments = loaded
        self._status.reloads += 1
        log.info(
            "Loaded a new model",
            extra={"versions": _get_versions(loaded)},
        )
        return True

    def _load_files(self) -> tuple[list[ModelAssignment], TextModel | None]:
        text = TextModel.load(self._text_path) if self._text_path else None
        return load_models(self._entries), text

    def _read_file_signatures(self) -> list[tuple[int, int, int] | None]:
        signatures: list[tuple[int, int, int] | None] = []
        for path in filter(None, (self._text_path, *(entry.path for entry in self._entries))):
            try:
                stat = path.stat()
                signatures.append((stat.st_ino, stat.st_size, stat.st_ctime_ns))
            except OSError:
                signatures.append(None)
        return signatures


def _get_versions(assignments: Sequence[ModelAssignment]) -> list[str]:
    return [assignment.model.version for assignment in assignments]
