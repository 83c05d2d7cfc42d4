"""The elements of an evaluation report, shared by the terminal and HTML renderers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

type Tone = Literal["", "good", "warning", "critical", "muted"]


@dataclass(frozen=True)
class ReportCell:
    """A table cell. The terminal ignores `detail`, `bar` and `heat`, and omits a column with `series`."""

    text: str
    is_number: bool = False
    tone: Tone = ""
    is_bold: bool = False
    no_wrap: bool = False
    detail: str = ""  # secondary text
    bar: float | None = None  # the length of an inline bar, from 0 to 1
    heat: float = 0.0  # the intensity of the background, from 0 to 1
    series: Sequence[Sequence[float]] = ()  # of a window and of its distractor


@dataclass(frozen=True)
class ReportTable:
    """A table with a title above it and an optional note below it."""

    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[ReportCell]]
    note: str = ""
    wide: bool = True  # it spans both columns of the page
    truncatable: bool = False  # its length depends on the data, so only its first rows are shown


@dataclass(frozen=True)
class ReportFigure:
    """A headline number and its caption."""

    value: str
    caption: str
    tone: Tone = ""


@dataclass(frozen=True)
class ReportSection:
    """A titled part of a report."""

    title: str
    intro: str = ""
    figures: Sequence[ReportFigure] = ()
    tables: Sequence[ReportTable] = ()


def build_number_cell(
    value: float | None, format_spec: str = ",", tone: Tone = "", is_bold: bool = False
) -> ReportCell:
    """Return a cell with `value` formatted by `format_spec`, or with a muted dash if it is None."""
    if value is None:
        return ReportCell("-", is_number=True, tone="muted")
    return ReportCell(format(value, format_spec), is_number=True, tone=tone, is_bold=is_bold)


def build_fraction_cell(value: float | None, format_spec: str = ".2f", is_bold: bool = False) -> ReportCell:
    """Return a number cell with a bar whose length is `value`, from 0 to 1."""
    if value is None:
        return build_number_cell(None)
    return ReportCell(format(value, format_spec), is_number=True, is_bold=is_bold, bar=value)
