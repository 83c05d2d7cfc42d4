"""The HTML file that --report names."""

from collections.abc import Iterable
from pathlib import Path

from stream_explainer.cli.terminal import print_message
from stream_explainer.errors import UserError


def validate_report_path(path: Path) -> None:
    """Raise `UserError` unless `path` is an HTML file name in an existing directory.

    Call it before any slow work. The suffix check keeps a mistyped command from overwriting telemetry.
    """
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir() or not path.parent.is_dir():
        raise UserError(f"Cannot write a report to {path}. Name an .html file in an existing directory.")


def write_html(path: Path, chunks: Iterable[str], description: str = "the page") -> None:
    """Write `chunks` to `path`, and print its URL after `description`."""
    try:
        with path.open("w", encoding="utf-8", newline="") as file:
            file.writelines(chunks)
    except OSError as error:
        raise UserError(f"Cannot write a report to {path}: {error.strerror}.") from error
    print_message(f"Wrote {description}: {path.resolve().as_uri()}")
