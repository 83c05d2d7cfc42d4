"""The model file: a ZIP of one JSON header and raw arrays. Loading runs no code."""

import contextlib
import hashlib
import math
import os
import uuid
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np

from stream_explainer.errors import UserError

FORMAT_VERSION = 1
MAX_UNPACKED_BYTES = 2 * 2**30
_HEADER_NAME = "header.json"


class _FormatVersion(msgspec.Struct):
    format: int


class _ArrayDescriptor(msgspec.Struct):
    dtype: Literal["|b1", "|i1", "|u1", "<i2", "<i4", "<i8", "<f4", "<f8"]
    shape: list[int]


class _ModelFileHeader(_FormatVersion):
    kind: str
    meta: dict[str, Any]
    arrays: dict[str, _ArrayDescriptor]


@dataclass(frozen=True)
class ModelFileContents:
    """The decoded contents of a model file. `version` is a digest of the other fields."""

    kind: str
    meta: dict[str, Any]
    arrays: dict[str, np.ndarray]
    version: str


def compute_version(kind: str, meta: Any, arrays: Mapping[str, np.ndarray]) -> str:
    """Return the version that a file with this `kind`, `meta` and `arrays` would have."""
    return _compute_digest(_encode_members(kind, meta, arrays))


def write_model_file(path: Path, kind: str, meta: Any, arrays: Mapping[str, np.ndarray]) -> None:
    """Replace `path` atomically, so that a daemon that watches it never reads a partial file.

    `kind` is the type of model, and `meta` is anything that msgspec can encode as a JSON object.
    """
    temporary_path = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        with temporary_path.open("xb") as file:
            with zipfile.ZipFile(file, "w") as archive:
                for name, data in _encode_members(kind, meta, arrays).items():
                    archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED, compresslevel=1)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:
        raise UserError(f"Cannot write the model to {path}: {error.strerror}.") from error
    finally:
        with contextlib.suppress(OSError):
            temporary_path.unlink()


def validate_output_path(path: Path, *kinds: str) -> None:
    """Raise `UserError` unless `path` is a new file or a model of one of `kinds`.

    Call it before training, so that a wrong `-o` neither wastes the run nor overwrites another file.
    """
    if path.is_dir() or not path.parent.is_dir():
        raise UserError(f"Cannot write the model to {path}. Give -o a file in a directory that exists.")
    first_bytes = b""
    with contextlib.suppress(OSError), path.open("rb") as file:
        first_bytes = file.read(64)
    if (
        first_bytes and _HEADER_NAME.encode() not in first_bytes
    ):  # a ZIP begins with the name of its first member
        raise UserError(f"The model would overwrite {path}, which is no model. Give -o another name.")
    try:
        with open_model_file(path) as contents:
            existing_kind = contents.kind
    except UserError:  # the file is absent or damaged
        return
    if existing_kind not in kinds:
        raise UserError(
            f"The new model would overwrite the {existing_kind} model in {path}. Give -o another name."
        )


@contextlib.contextmanager
def open_model_file(path: Path, *kinds: str, written_by: str = "train") -> Iterator[ModelFileContents]:
    """Yield the contents of `path`, which must be one of `kinds` if any are given.

    Decoding errors, including those raised inside the `with` block, become a `UserError` that reports a
    damaged file. `written_by` is the command that the error for a missing file suggests.
    """
    try:
        yield _read_contents(path, kinds)
    except UserError:
        raise
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise UserError(
            f"Cannot read the model {path}: {error.strerror}. `stream-explainer {written_by}` writes one."
        ) from error
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        OSError,
        RuntimeError,
        LookupError,
        OverflowError,
        TypeError,
        ValueError,
        msgspec.MsgspecError,
    ) as error:
        raise UserError(
            f"{path} is not a model file, or is cut or damaged ({error}). Copy it again or train a new one."
        ) from error


def _read_contents(path: Path, kinds: tuple[str, ...]) -> ModelFileContents:
    with zipfile.ZipFile(path) as archive:
        entries = archive.infolist()
        if sum(entry.file_size for entry in entries) > MAX_UNPACKED_BYTES:
            raise UserError(
                f"{path} unpacks to more than {MAX_UNPACKED_BYTES >> 30} GiB, the limit for a model."
            )
        if any(entry.compress_type not in (zipfile.ZIP_DEFLATED, zipfile.ZIP_STORED) for entry in entries):
            raise ValueError("unknown compression: members must be deflated or stored")
        members = {_HEADER_NAME: archive.read(_HEADER_NAME)}
        format_version = msgspec.json.decode(members[_HEADER_NAME], type=_FormatVersion).format
        if format_version > FORMAT_VERSION:
            raise UserError(
                f"{path} has model format {format_version} and this release reads up to {FORMAT_VERSION}. "
                "Upgrade stream-explainer."
            )
        header = msgspec.json.decode(members[_HEADER_NAME], type=_ModelFileHeader)
        if kinds and header.kind not in kinds:
            raise UserError(f"{path} holds a {header.kind} model, but a {kinds[0]} model is needed here.")
        arrays = {}
        for name, descriptor in header.arrays.items():
            data = members[f"arrays/{name}"] = archive.read(f"arrays/{name}")
            if len(data) != math.prod(descriptor.shape) * np.dtype(descriptor.dtype).itemsize:
                raise ValueError(
                    f"the array {name} has the wrong size: "
                    f"{len(data)} bytes for {descriptor.dtype} {descriptor.shape}"
                )
            arrays[name] = np.frombuffer(data, descriptor.dtype).reshape(descriptor.shape).copy()
    return ModelFileContents(header.kind, header.meta, arrays, _compute_digest(members))


def _encode_members(kind: str, meta: Any, arrays: Mapping[str, np.ndarray]) -> dict[str, bytes]:
    descriptors = {
        name: msgspec.convert({"dtype": array.dtype.str, "shape": array.shape}, _ArrayDescriptor)
        for name, array in arrays.items()
    }
    header = msgspec.json.encode(
        _ModelFileHeader(FORMAT_VERSION, kind, meta, descriptors), order="deterministic"
    )
    return {_HEADER_NAME: header} | {f"arrays/{name}": array.tobytes() for name, array in arrays.items()}


def _compute_digest(members: Mapping[str, bytes]) -> str:
    digest = hashlib.sha256()
    for name in sorted(members):
        digest.update(members[name])
    return digest.hexdigest()[:8]
