"""The result type of every check."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class CheckResult:
    """One line of the doctor's report.

    A `level` of "problem" prevents correct operation, and a "note" needs no action. `subject` is the
    component, `text` the observation, `fix` the remedy, and `commands` the shell commands that apply it.
    """

    level: Literal["ok", "note", "problem"]
    subject: str
    text: str
    fix: str = ""
    commands: tuple[str, ...] = ()


def build_acl_result(
    subject: str, text: str, acl_command: str, level: Literal["note", "problem"] = "problem"
) -> CheckResult:
    """Return a result for a missing Kafka permission, which `acl_command` grants."""
    return CheckResult(level, subject, text, "Have it granted:", (acl_command,))
