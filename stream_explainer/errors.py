"""The exception for invalid user input, and spelling suggestions for its messages."""

import difflib
from collections.abc import Iterable


class UserError(ValueError):
    """An invalid file, option or setting. The message states the cause and the fix."""


def format_suggestion(unknown_name: str, known_names: Iterable[str]) -> str:
    """Return a sentence that suggests the closest of `known_names`, or "" if none is close to `unknown_name`.

    The sentence has a leading space, so that it can be appended to an error message.

    >>> format_suggestion("kafak", ["kafka", "model"])
    " Did you mean 'kafka'?"
    """
    matches = difflib.get_close_matches(unknown_name.lower(), list(known_names), n=1)
    return f" Did you mean {matches[0]!r}?" if matches else ""
