"""The compiled matcher that json_template.py uses."""

from typing import NamedTuple

import numpy as np
from numba import njit

from stream_explainer.jit import ENTRY_POINT_OPTIONS

TEXT_COLUMN = -1
_QUOTE, _COMMA, _MINUS, _POINT, _ZERO, _BACKSLASH, _SPACE = b'",-.0\\ '
_MAX_EXACT_INTEGER = 2**52
_MAX_DIGITS = 18
_POWERS_OF_TEN = 10.0 ** np.arange(_MAX_DIGITS + 1)
_IS_TOKEN_BYTE = np.zeros(256, np.bool_)
_IS_TOKEN_BYTE[list(b"0123456789+-.ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz")] = True


class TemplatePattern(NamedTuple):
    """Literal byte strings, stored as 8-byte words, with a placeholder between each and the next."""

    words: np.ndarray
    masks: np.ndarray  # per word: the bytes that belong to the literal
    first_words: np.ndarray  # per literal: the index of its first word; then the word count
    lengths: np.ndarray  # per literal, in bytes
    columns: np.ndarray  # per placeholder: the column of its number, or TEXT_COLUMN


class TemplateMatches(NamedTuple):
    """The output buffers of `match_messages`."""

    message_indices: np.ndarray  # (rows,): the messages that match
    values: np.ndarray  # (rows, numeric columns)
    texts: np.ndarray  # bytes: every string, each followed by a quote
    tokens: np.ndarray  # bytes: the numbers that need a JSON parser, each followed by a comma
    token_indices: np.ndarray  # their indices in the flattened `values`


@njit(**ENTRY_POINT_OPTIONS)
def match_messages(
    pattern: TemplatePattern, data: np.ndarray, words: np.ndarray, offsets: np.ndarray, out: TemplateMatches
) -> tuple[int, int, int, int]:
    """Write the values of the messages that match `pattern` to `out`.

    Message `i` is `data[offsets[i] : offsets[i + 1]]`, and `words[k]` is `data[k : k + 8]` as a uint64.
    Return the numbers of rows, text bytes, token bytes and tokens written.
    """
    row_count = text_bytes = token_bytes = token_count = 0
    for message in range(len(offsets) - 1):
        if row_count == len(out.message_indices):
            break
        offset, end, is_match = offsets[message], offsets[message + 1], False
        previous_counts = text_bytes, token_bytes, token_count
        for literal in range(len(pattern.lengths)):
            if offset + pattern.lengths[literal] > end:
                break
            first, difference = pattern.first_words[literal], np.uint64(0)
            for word in range(first, pattern.first_words[literal + 1]):
                difference |= (words[offset + 8 * (word - first)] ^ pattern.words[word]) & pattern.masks[word]
            offset += pattern.lengths[literal]
            if difference or literal == len(pattern.columns):
                is_match = not difference and offset == end
                break

            column, start = pattern.columns[literal], offset
            if column == TEXT_COLUMN:
                while (
                    offset < end
                    and data[offset] != _QUOTE
                    and data[offset] != _BACKSLASH
                    and _SPACE <= data[offset] < 128
                ):
                    out.texts[text_bytes] = data[offset]
                    text_bytes, offset = text_bytes + 1, offset + 1
                out.texts[text_bytes] = _QUOTE
                text_bytes += 1
                continue

            # An integer below 2**52 divided by a power of ten is rounded once, exactly as by a parser.
            is_negative = data[offset] == _MINUS
            offset += is_negative
            first_digit, point, mantissa = offset, -1, np.int64(0)
            while offset < end:
                digit = np.int64(data[offset]) - _ZERO
                if 0 <= digit <= 9:
                    mantissa = mantissa * 10 + digit
                elif data[offset] == _POINT and point < 0:
                    point = offset
                else:
                    break
                offset += 1
            integer_digits = (offset if point < 0 else point) - first_digit
            if (
                (integer_digits == 1 or (integer_digits > 1 and data[first_digit] != _ZERO))
                and point != offset - 1
                and offset - first_digit <= _MAX_DIGITS
                and mantissa < _MAX_EXACT_INTEGER
                and not _IS_TOKEN_BYTE[data[offset]]
            ):
                magnitude = mantissa if point < 0 else mantissa / _POWERS_OF_TEN[offset - point - 1]
                out.values[row_count, column] = -magnitude if is_negative else magnitude
                continue
            offset = start
            while offset < end and _IS_TOKEN_BYTE[data[offset]]:
                out.tokens[token_bytes] = data[offset]
                token_bytes, offset = token_bytes + 1, offset + 1
            if offset == start:
                break
            out.tokens[token_bytes] = _COMMA
            out.token_indices[token_count] = row_count * out.values.shape[1] + column
            token_bytes, token_count = token_bytes + 1, token_count + 1

        if is_match:
            out.message_indices[row_count] = message
            row_count += 1
        else:
            text_bytes, token_bytes, token_count = previous_counts
    return row_count, text_bytes, token_bytes, token_count
