"""`stream-explainer doctor`."""

import csv
import logging
import sys
import textwrap
from collections.abc import Iterable, Sequence
from pathlib import Path

from rich.console import Console
from rich.text import Text

from stream_explainer.cli.inputs import open_files
from stream_explainer.cli.terminal import (
    escape_control_characters,
    show_progress,
    stderr_console,
    stdout_console,
)
from stream_explainer.message_formatting import format_count
from stream_explainer.runtime.config import load_config
from stream_explainer.runtime.doctor.check_results import CheckResult
from stream_explainer.runtime.doctor.check_runner import CheckRunner
from stream_explainer.runtime.doctor.node_map import NODE_MAP_INPUT_CONFIG, build_node_map

_STYLE_BY_LEVEL = {"ok": "green", "note": "yellow", "problem": "bold red"}
_INDENT = " " * 9


def run_doctor(config_path: Path, max_messages: int, inspect_unsubscribed_topics: bool) -> int:
    """Print the result of every check on the config at `config_path`, and return the number of problems.

    `max_messages` and `inspect_unsubscribed_topics` are passed to `CheckRunner`.
    """
    config = load_config(config_path)
    logging.disable()  # log records would duplicate the check results
    with show_progress("Checking") as progress:
        runner = CheckRunner(config, max_messages, inspect_unsubscribed_topics, progress.update_fraction)
        problem_count = _print_results(runner.run_checks(), stdout_console)
    summary = f"{format_count(problem_count, 'problem')} to fix." if problem_count else "No problems."
    stdout_console.print(f"\n{summary}", style="bold")
    return problem_count


def write_node_map(paths: Sequence[Path]) -> int:
    """Print the node map of the store_csv files `paths` as CSV, and return the number of ambiguous ids."""
    with show_progress("Reading") as progress:
        host_by_id, results = build_node_map(open_files(paths, NODE_MAP_INPUT_CONFIG, progress))
    rows = [(component_id, escape_control_characters(host)) for component_id, host in host_by_id.items()]
    csv.writer(sys.stdout, lineterminator="\n").writerows([("component_id", "host"), *rows])
    return _print_results(results, stderr_console)


def _print_results(results: Iterable[CheckResult], console: Console) -> int:
    """Print `results` as they arrive, and return the number of problems among them."""
    problem_count = 0
    for result in results:
        problem_count += result.level == "problem"
        level = result.level.ljust(len(_INDENT)), _STYLE_BY_LEVEL[result.level]
        console.print(Text.assemble(level, _wrap_text(f"{result.subject}: {result.text}", console)))
        if result.fix:
            console.print(_INDENT + _wrap_text(f"Fix: {result.fix}", console))
        for command in result.commands:  # not wrapped, so that it can be copied
            console.print(f"{_INDENT}  {escape_control_characters(command)}", style="cyan")
    return problem_count


def _wrap_text(text: str, console: Console) -> str:
    """Escape `text`, and wrap it only if `console` is a terminal, so that logs and pipes can be searched."""
    width = max(console.width - len(_INDENT), 20) if console.is_terminal else sys.maxsize
    lines = textwrap.wrap(
        escape_control_characters(text), width, break_long_words=False, break_on_hyphens=False
    )
    return f"\n{_INDENT}".join(lines)
