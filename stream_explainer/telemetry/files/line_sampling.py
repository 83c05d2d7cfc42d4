"""Sampling of lines from a large text without splitting it."""

from collections.abc import Iterable, Iterator
from itertools import islice

from stream_explainer.csv_tables import MAX_TITLE_LINES


def sample_lines(text: str, line_count: int, extra_offsets: Iterable[int] = ()) -> list[str]:
    r"""Return about `line_count` evenly spaced lines of `text`, and those at `extra_offsets`, in order.

    >>> sample_lines("a\nb\nc\nd\n", 2), sample_lines("a\nb\nc\nd\n", 2, [6])
    (['a', 'c'], ['a', 'c', 'd'])
    """
    stride = -(-len(text) // line_count) or 1
    lines, line_end = [], -1
    for offset in sorted([*range(0, len(text), stride), *extra_offsets]):
        if offset > line_end:
            line_end = text.find("\n", offset) % (len(text) + 1)
            lines.append(text[text.rfind("\n", 0, offset) + 1 : line_end])
    return lines


def sample_block(text: str, line_count: int) -> str:
    """Return a readable sample of `text`: about `line_count` lines, plus its title, headers and last line."""
    title_offsets = [0, *islice(_find_line_offsets(text, ""), MAX_TITLE_LINES)]
    end_offsets = [max(text.rfind("\n"), 0), len(text)]
    return "\n".join(
        sample_lines(text, line_count, [*title_offsets, *_find_line_offsets(text, "#"), *end_offsets])
    )


def _find_line_offsets(text: str, prefix: str) -> Iterator[int]:
    """Yield the offset of each line of `text`, other than the first, that starts with `prefix`."""
    offset = 0
    while offset := text.find(f"\n{prefix}", offset) + 1:
        yield offset
