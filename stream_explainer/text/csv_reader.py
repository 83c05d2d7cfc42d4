"""Reading texts and their labels from CSV files."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from stream_explainer.csv_tables import read_table
from stream_explainer.errors import UserError
from stream_explainer.text.tokenizer import MAX_CHARACTERS

SAMPLE_ALERTS_PATH = Path(__file__).with_name("made-up-alerts.csv")

_MAX_FILE_MIB = 512
_MAX_LABEL_LENGTH = 100
_TEXT_COLUMN = {"text": ("message", "description", "summary")}  # with its aliases


def read_texts(path: Path) -> list[str]:
    """Return the `text` column of the CSV file at `path`."""
    return list(
        read_table(path, "the texts", _TEXT_COLUMN, _parse_text, max_mib=_MAX_FILE_MIB, free_text=True)
    )


def read_labelled_texts(path: Path, classes: Sequence[str] = ()) -> tuple[list[str], list[str]]:
    """Return the `text` and `label` columns of the CSV file at `path`.

    Spellings of one label are unified to the one in `classes`, or else to the most frequent one.
    """
    columns = _TEXT_COLUMN | {"label": ("class", "category")}
    rows = list(
        read_table(path, "the texts", columns, _parse_labelled_text, max_mib=_MAX_FILE_MIB, free_text=True)
    )
    if not rows:
        raise UserError(f"{path} has no rows below its header. Add texts and their labels.")
    label_counts = Counter(label for _, label in rows)
    by_preference = [*classes, *sorted(label_counts, key=lambda label: (-label_counts[label], label))]
    by_normal_form = {_normalize_label(label): label for label in reversed(by_preference)}
    canonical_labels = {label: by_normal_form[_normalize_label(label)] for label in label_counts}
    return [text for text, _ in rows], [canonical_labels[label] for _, label in rows]


def _normalize_label(label: str) -> str:
    return unicodedata.normalize("NFKC", label).casefold().removesuffix(".")


def _parse_text(row: dict[str, str]) -> str:
    if len(row["text"]) > MAX_CHARACTERS:
        raise ValueError(
            f"text must have at most {MAX_CHARACTERS:,} characters, got {len(row['text']):,}. "
            "Shorten it, or check the quotes."
        )
    return row["text"]


def _parse_labelled_text(row: dict[str, str]) -> tuple[str, str]:
    if not row["label"]:
        raise ValueError("it has no label. Fill it in or delete the line.")
    if len(row["label"]) > _MAX_LABEL_LENGTH:
        raise ValueError(
            f"label must have at most {_MAX_LABEL_LENGTH} characters, got {len(row['label']):,}. "
            "Check the order of the columns."
        )
    return _parse_text(row), " ".join(row["label"].split())
