"""The compiled parser of CSV that has only unquoted text and short decimal numbers.

It is kept beside Polars because it is faster on wide files: docs/inputs.md has the measurements.
"""

import numpy as np
from numba import njit

from stream_explainer.jit import ENTRY_POINT_OPTIONS

_NEWLINE, _MINUS, _POINT, _ZERO = b"\n-.0"
_POWERS_OF_TEN = 10.0 ** np.arange(16)
_MAX_MANTISSA = 2**52  # below this, division by a power of ten gives the correctly rounded float


@njit(**ENTRY_POINT_OPTIONS)
def parse_simple_lines(
    data: np.ndarray, separator: int, is_text: np.ndarray, values: np.ndarray, text_spans: np.ndarray
) -> bool:
    """Parse the bytes `data`, which are one newline-terminated line per row. Return False for other content.

    `is_text` has shape (columns,). Write the numbers to `values`, of shape (rows, numeric columns), and the
    start and end offsets of the text cells to `text_spans`, of shape (rows, text columns, 2).
    """
    offset = 0
    for row in range(len(values)):
        numeric_index = text_index = 0
        for column in range(len(is_text)):
            if is_text[column]:
                start = offset
                while data[offset] != separator and data[offset] != _NEWLINE:
                    offset += 1
                text_spans[row, text_index, 0], text_spans[row, text_index, 1] = start, offset
                text_index += 1
            else:
                is_negative = data[offset] == _MINUS
                offset += is_negative
                start, mantissa, point = offset, np.int64(0), -1
                while True:
                    digit = np.int64(data[offset]) - _ZERO
                    if 0 <= digit <= 9 and mantissa < _MAX_MANTISSA:
                        mantissa = 10 * mantissa + digit
                    elif data[offset] == _POINT and point < 0 and offset > start:
                        point = offset
                    else:
                        break
                    offset += 1
                fraction_digits = offset - point - 1 if point >= 0 else 0
                if mantissa >= _MAX_MANTISSA or fraction_digits >= len(_POWERS_OF_TEN):
                    return False
                value = mantissa / _POWERS_OF_TEN[fraction_digits] if fraction_digits else float(mantissa)
                values[row, numeric_index] = np.nan if offset == start else -value if is_negative else value
                numeric_index += 1
            if data[offset] != (separator if column + 1 < len(is_text) else _NEWLINE):
                return False
            offset += 1
    return True
