"""Loading and validation of a config file."""

import re
from pathlib import Path
from typing import Any

import msgspec

from stream_explainer.errors import UserError, format_suggestion
from stream_explainer.runtime.config.sections import Config
from stream_explainer.runtime.config.yaml_file import read_yaml
from stream_explainer.settings import Secret


def load_config(path: Path | None) -> Config:
    """Read and validate the config file at `path`, or return the defaults if `path` is None.

    Relative paths in the file are resolved against its directory. Raises `UserError` for the first error.
    """
    if path is None:
        return Config()
    document = read_yaml(path)
    if not isinstance(document, dict | None):
        raise UserError(
            f"{path} must be a YAML mapping with keys such as `model: model.sem`, "
            f"got a {type(document).__name__}."
        )

    def decode_custom_type(target_type: type, value: object) -> object:
        if target_type is Secret:
            return Secret(value, path.parent)
        if not isinstance(value, str):
            raise ValueError(f"Expected a path, got a {type(value).__name__}")
        return path.parent / Path(value).expanduser()

    try:
        return msgspec.convert(
            _expand_shorthands(document or {}), Config, strict=False, dec_hook=decode_custom_type
        )
    except msgspec.ValidationError as error:
        raise UserError(f"{path}: {_format_validation_error(error)}") from None


def _expand_shorthands(document: dict[str, Any]) -> dict[str, Any]:
    """Drop null sections, and wrap a single `model` or `input` in a list."""
    document = {key: value for key, value in document.items() if value is not None}
    if isinstance(document.get("model"), str):
        document["model"] = [{"path": document["model"]}]
    if isinstance(document.get("input"), dict):
        document["input"] = [document["input"]]
    return document


def _format_validation_error(error: msgspec.ValidationError) -> str:
    message, _, key_path = str(error).partition(" - at ")
    key_path = key_path.strip("`$.")
    if match := re.fullmatch(r"Object contains unknown field `(.*)`", message):
        unknown_key = match[1]
        definitions = msgspec.json.schema(Config, schema_hook=lambda _: {"type": "string"})["$defs"].values()
        known_keys = {key for definition in definitions for key in definition.get("properties", ())}
        key_path = ".".join(filter(None, (key_path, unknown_key)))
        return f"{key_path} is not a setting.{format_suggestion(unknown_key, known_keys - {unknown_key})}"
    return f"{key_path}: {message}." if key_path else f"{message}."
