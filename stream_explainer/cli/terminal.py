"""Consoles and progress reporting. Data goes to standard output, and everything else to standard error."""

import contextlib
import re
import time
from collections.abc import Iterator
from functools import cache

from rich import box
from rich.console import COLOR_SYSTEMS, Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.style import Style
from rich.table import Table
from rich.text import Text

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_PROGRESS_LOG_INTERVAL_SECONDS = 10

stdout_console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
stderr_console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)
is_colour_enabled = stdout_console.color_system is not None


def escape_control_characters(text: str) -> str:
    r"""Escape the control and bidirectional characters in untrusted `text`, except newlines.

    >>> print(escape_control_characters("cn01\x1b[2J"))
    cn01\x1b[2J
    """
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)


def print_message(message: str, style: str | None = None) -> None:
    """Print `message` to standard error in the Rich `style`, with its control characters escaped."""
    stderr_console.print(escape_control_characters(message), style=style)


def build_escaped_text(text: str, style: str = "") -> Text:
    """Return `text` as a Rich renderable in `style`, with its control characters escaped."""
    return Text(escape_control_characters(text), style)


def apply_style(text: str, style: str) -> str:
    """Return `text`, escaped, between the ANSI codes of the Rich `style`.

    The result is for the built-in `print`, which is 20 times faster than `stdout_console.print`.
    """
    prefix, suffix = _get_ansi_codes(style)
    return prefix + escape_control_characters(text) + suffix


@cache
def _get_ansi_codes(style_definition: str) -> tuple[str, str]:
    style = Style.parse(style_definition)
    if stdout_console.no_color:
        style = style.without_color
    color_system = COLOR_SYSTEMS.get(stdout_console.color_system or "")
    prefix, _, suffix = style.render("\0", color_system=color_system).partition("\0")
    return prefix, suffix


def build_compact_table(header_style: str = "table.header") -> Table:
    """Return an empty table with no borders and a rule under its header, which has `header_style`."""
    return Table(
        box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True, header_style=header_style
    )


class ProgressReporter:
    """Updates `progress_bar` on a terminal. Otherwise prints at most one line every 10 s."""

    def __init__(self, progress_bar: Progress, stage_name: str) -> None:
        self._progress_bar, self._stage_name = progress_bar, stage_name
        self._task_id = progress_bar.add_task(stage_name, total=None)
        self._last_log_time = time.monotonic()

    def start_stage(self, name: str) -> None:
        """Replace the current stage with the stage `name`, whose progress is initially indeterminate."""
        self._stage_name = name
        self._progress_bar.remove_task(self._task_id)
        self._task_id = self._progress_bar.add_task(name, total=None)
        self._log_progress(name)

    def update_fraction(self, completed_fraction: float) -> None:
        """Set the progress of the current stage to `completed_fraction`, from 0 to 1."""
        self._progress_bar.update(self._task_id, total=1, completed=completed_fraction)
        self._log_progress(f"{self._stage_name}: {completed_fraction:.0%}")

    def _log_progress(self, line: str) -> None:
        now = time.monotonic()
        if not stderr_console.is_terminal and now - self._last_log_time > _PROGRESS_LOG_INTERVAL_SECONDS:
            self._last_log_time = now
            stderr_console.print(line)


@contextlib.contextmanager
def show_progress(stage_name: str) -> Iterator[ProgressReporter]:
    """Report progress on standard error during a `with` block, starting with the stage `stage_name`."""
    columns = TextColumn("{task.description}"), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    with Progress(
        *columns,
        console=stderr_console,
        transient=True,
        disable=not stderr_console.is_terminal,
        redirect_stdout=stdout_console.is_terminal,
    ) as progress_bar:
        yield ProgressReporter(progress_bar, stage_name)
