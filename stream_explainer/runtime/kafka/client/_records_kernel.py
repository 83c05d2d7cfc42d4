"""The compiled loop of record_batches.py. It validates every length that it reads from the data."""

import numpy as np
from numba import njit

from stream_explainer.jit import ENTRY_POINT_OPTIONS, register_kernel_function

FIELD_COUNT = 5
"""Offset, timestamp in ms, whether there is a key, and the start and end index of the value."""


@register_kernel_function
def _read_varint(data: np.ndarray, index: int, end: int) -> tuple[int, int]:
    """Return the zigzag varint at `index` and the index after it, which exceeds `end` if it is truncated."""
    number = np.int64(0)
    for shift in range(0, 63, 7):
        if not 0 <= index < end:
            break
        number |= (np.int64(data[index]) & 0x7F) << shift
        index += 1
        if data[index - 1] < 0x80:
            return int((number >> 1) ^ -(number & 1)), index
    return 0, end + 1


@njit(**ENTRY_POINT_OPTIONS)
def scan_records(data: np.ndarray, headers: np.ndarray, table: np.ndarray) -> int:
    """Fill one column of `table`, of shape (FIELD_COUNT, capacity), for each record in the bytes `data`.

    `headers` has shape (batches, 5). Return the record count, or -1 if the data is malformed.
    """
    count = batch_end = 0
    for batch in range(len(headers)):
        index, batch_end = batch_end, batch_end + headers[batch, 0]
        for _ in range(headers[batch, 1]):
            length, index = _read_varint(data, index, batch_end)
            record_end = index + length
            if not 0 < length <= batch_end - index or count == table.shape[1]:
                return -1
            timestamp_delta, index = _read_varint(data, index + 1, record_end)  # skips the attributes byte
            offset_delta, index = _read_varint(data, index, record_end)
            key_size, index = _read_varint(data, index, record_end)
            value_size, index = _read_varint(data, index + min(max(key_size, 0), length), record_end)
            if max(value_size, 0) > record_end - index:
                return -1
            table[0, count] = headers[batch, 2] + offset_delta
            table[1, count] = headers[batch, 3] + (0 if headers[batch, 4] else timestamp_delta)
            table[2, count] = key_size >= 0
            table[3, count], table[4, count] = index, index + max(value_size, 0)
            count, index = count + 1, record_end
    return count
