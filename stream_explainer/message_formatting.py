"""Formatting of counts and lists for messages and reports."""

from collections import Counter
from collections.abc import Iterable, Sequence


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, pluralised with "s" unless `count` is 1.

    >>> format_count(1, "node"), format_count(1200, "node")
    ('1 node', '1,200 nodes')
    """
    return f"{count:,} {noun}{'s' * (count != 1)}"


def format_truncated_list(names: Sequence[str], max_items: int = 5) -> str:
    """Join the first `max_items` of `names` with commas, and append the count of those omitted.

    >>> format_truncated_list("abcdefg")
    'a, b, c, d, e and 2 more'
    """
    suffix = f" and {len(names) - max_items:,} more" if len(names) > max_items else ""
    return ", ".join(names[:max_items]) + suffix


def format_sorted_list(names: Iterable[str]) -> str:
    """Sort `names` and format them with `format_truncated_list`."""
    return format_truncated_list(sorted(names))


def format_counts(counts: Counter[str]) -> str:
    """List the entries of `counts` in descending order of count.

    >>> format_counts(Counter(late=3, malformed=1200))
    '1,200 malformed, 3 late'
    """
    return ", ".join(f"{count:,} {name}" for name, count in counts.most_common())
