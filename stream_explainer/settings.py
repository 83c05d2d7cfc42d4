"""Base class and value types of config.yaml. Each layer defines its config sections with them."""

import os
from pathlib import Path
from typing import Annotated

import msgspec

from stream_explainer.errors import UserError

type DurationSeconds = Annotated[float, msgspec.Meta(gt=0, le=30 * 86_400)]
type PositiveInt = Annotated[int, msgspec.Meta(ge=1)]
type TopicName = Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9._-]{1,240}$")]


class ConfigSection(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """Base class of config sections. Unknown keys are validation errors."""


class Secret:
    """A credential that is read on demand and is omitted from `repr` and error messages.

    `source` is the value itself, `{"env": NAME}` or `{"file": PATH}`. A relative PATH is resolved against
    `base_directory`.
    """

    def __init__(self, source: object, base_directory: Path = Path()) -> None:
        if not isinstance(source, str) and not (
            isinstance(source, dict) and list(source) in (["env"], ["file"])
        ):
            raise ValueError("Expected a quoted string, {env: NAME} or {file: PATH}")
        self._source, self._base_directory = source, base_directory

    def __repr__(self) -> str:
        return "Secret(...)"

    def read_value(self) -> str:
        """Return the secret. Raises `UserError` if its file is unreadable or its variable is not set."""
        if isinstance(self._source, str):
            return self._source
        if "file" in self._source:
            return read_text_file(self._base_directory / str(self._source["file"]), "the secret").rstrip("\n")
        if (name := str(self._source["env"])) not in os.environ:
            raise UserError(f"The config reads a secret from ${name}, which is not set.")
        return os.environ[name]


def read_text_file(path: Path, description: str) -> str:
    """Read `path` as UTF-8, with or without a BOM. `description` names the file in a `UserError`."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UserError(f"Cannot read {description} {path}: {error.strerror}.") from error
    except UnicodeError:
        raise UserError(f"Cannot read {description} {path}: save it as UTF-8 text.") from None
