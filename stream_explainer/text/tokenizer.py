"""Splitting IT text into words, and locating given words in the original text."""

import re
import unicodedata
from collections.abc import Collection, Iterator
from functools import cache

MAX_CHARACTERS = 100_000
"""The maximum length of a text that is classified."""

# Skipped, because their parts would match as words: ANSI escapes, UUIDs, MAC and IPv4 addresses, and times.
_NOISE = (
    r"\x1b\[[0-9;]{0,40}[a-z]"
    r"|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
    r"|[0-9a-f]{2}(?::[0-9a-f]{2}){2,19}\b"
    r"|[0-9]{1,3}(?:\.[0-9]{1,3}){3}"
)
_ASCII_WORD = re.compile(rf"{_NOISE}|([a-z0-9]+)")
_MAYBE_NOISE = re.compile(r"[-:.\x1b](?:\[|[0-9]|[a-f][0-9a-f][-:]|[a-f][0-9a-f]{3}-)")
_PUNCTUATION_TO_SPACE = str.maketrans(
    {chr(code): chr(code) if chr(code).isalnum() else " " for code in range(128)}
)
# Scripts without spaces: Thai, Lao, Myanmar, Khmer, hiragana and Han. Each character counts as a word.
_UNSPACED_SCRIPTS = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u309f\u3400-\u9fff\U00020000-\U0003ffff"
_KATAKANA = "\u30a1-\u30fa\u30fc-\u30ff\uff66-\uff9f"


@cache
def _compile_unicode_pattern() -> re.Pattern[str]:
    # \w excludes combining marks, which would split Hindi or Arabic words at their vowels.
    marks = "".join(mark for mark in map(chr, range(0x300, 0xFE00)) if unicodedata.category(mark)[0] == "M")
    letter = rf"[^\W_{_UNSPACED_SCRIPTS}{_KATAKANA}]"
    word = rf"{letter}(?:{letter}|[{marks}])*|[{_KATAKANA}]+|[^\W_][{marks}]*"
    return re.compile(rf"{_NOISE}|({word})", re.IGNORECASE)


def split_words(text: str) -> list[str]:
    """Return the case-folded words of `text`. Paths and host names are split, and bare ids are skipped.

    >>> split_words("CN042_Guest:/var/log|ae81283e-dbac-4bc4-b780-bd37b07d3446 FULL (磁盘)")
    ['cn042', 'guest', 'var', 'log', 'full', '磁', '盘']
    """
    if text.isascii():
        if _MAYBE_NOISE.search(normalized := text.lower()):
            return list(filter(None, _ASCII_WORD.findall(normalized)))
        return normalized.translate(_PUNCTUATION_TO_SPACE).split()  # the same words, several times faster
    normalized = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())
    return list(filter(None, _compile_unicode_pattern().findall(normalized)))


def split_highlighted(text: str, words: Collection[str]) -> Iterator[tuple[str, bool]]:
    """Yield all of `text` as consecutive `(piece, is_highlighted)` pairs, with `words` highlighted.

    >>> list(split_highlighted("Disk full: /diskless", ["disk"]))
    [('Disk', True), (' full: /diskless', False)]
    """
    highlighted_words, position = set(split_words(" ".join(words))), 0
    for match in _compile_unicode_pattern().finditer(text):
        if match[1] and not highlighted_words.isdisjoint(split_words(match[1])):
            if match.start() > position:
                yield text[position : match.start()], False
            yield match[1], True
            position = match.end()
    if position < len(text):
        yield text[position:], False
