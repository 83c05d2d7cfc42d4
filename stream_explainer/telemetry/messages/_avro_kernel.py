"""The compiled parser of flat Avro records. Every length in a message is checked against its bounds."""

import numpy as np
from numba import njit

from stream_explainer.jit import ENTRY_POINT_OPTIONS, register_kernel_function

SIGNED, UNSIGNED, FLOAT, DOUBLE, BOOLEAN, STRING = range(6)
HEADER_BYTES = 5
PADDING_BYTES = 16
FIELD_DTYPE = np.dtype([("type", np.int64), ("is_array", np.int64), ("null_branch", np.int64)])


@njit(**ENTRY_POINT_OPTIONS | {"_nrt": True})  # allocates `scratch`
def parse_records(
    data: np.ndarray,
    end_offsets: np.ndarray,
    fields: np.ndarray,
    values: np.ndarray,
    residuals: np.ndarray,
    first_indices: np.ndarray,
    array_lengths: np.ndarray,
    string_spans: np.ndarray,
) -> None:
    """Parse concatenated messages of one schema.

    Parameters
    ----------
    data : uint8 array
        The messages, followed by `PADDING_BYTES` bytes.
    end_offsets : array of shape (messages,)
        The end of each message in `data`.
    fields : array of `FIELD_DTYPE`
        The schema. `null_branch` is the index of null in a union, or -1.
    values, residuals : output arrays as long as `data`, since a number takes at least one byte
        The numbers of all messages, concatenated, and their rounding errors.
    first_indices : output array of shape (messages,)
        The index in `values` of each message's first number, or -1 if the message is malformed.
    array_lengths : output array of shape (messages, array fields)
    string_spans : output array of shape (messages, string fields, 2)
        The start and end of each string in `data`.
    """
    scratch = np.zeros(8, np.uint8)
    as_float32, as_float64 = scratch.view(np.float32), scratch.view(np.float64)
    value_count = 0
    for message in range(len(end_offsets)):
        # An offset greater than `end` marks the message as malformed.
        offset, end = (end_offsets[message - 1] if message else 0) + HEADER_BYTES, end_offsets[message]
        first_index = value_count
        array_index = string_index = 0
        for field in fields:
            if offset >= end:
                offset = end + 1
                break
            is_null = False
            if field.null_branch >= 0:
                is_null = data[offset] == 2 * field.null_branch
                offset = offset + 1 if data[offset] == 0 or data[offset] == 2 else end + 1
            if field.type == STRING:
                size = 0
                if not is_null:
                    size, offset = _read_long(data, offset)
                string_spans[message, string_index, 0] = offset
                offset = offset + size if 0 <= size <= end - offset else end + 1
                string_spans[message, string_index, 1] = offset
                string_index += 1
                continue
            if is_null:
                values[value_count], residuals[value_count] = np.nan, 0
                value_count += 1
                continue
            field_start, remaining = value_count, 0 if field.is_array else 1
            while offset <= end:
                if remaining == 0 and field.is_array:
                    remaining, offset = _read_long(data, offset)
                    if remaining < 0 and offset < end:  # the block's size in bytes follows
                        remaining, offset = -remaining, _read_long(data, offset)[1]
                if remaining == 0:
                    break
                if offset >= end:
                    offset = end + 1
                    break
                residual = 0
                if field.type <= UNSIGNED:
                    number, offset = _read_long(data, offset)
                    value = float(np.uint64(number)) if field.type == UNSIGNED else float(number)
                    if 2.0**52 <= value < 2.0**64:
                        residual = number - int(np.int64(np.uint64(value)))
                    elif value == 2.0**64:
                        residual = number
                elif field.type == BOOLEAN:
                    value, offset = float(data[offset]), offset + 1
                else:
                    for byte in range(8):
                        scratch[byte] = data[offset + byte]
                    value = float(as_float32[0]) if field.type == FLOAT else as_float64[0]
                    offset += 4 if field.type == FLOAT else 8
                values[value_count], residuals[value_count] = value, residual
                value_count += 1
                remaining -= 1
            if field.is_array:
                array_lengths[message, array_index] = value_count - field_start
                array_index += 1
        first_indices[message] = first_index if offset == end else -1
        if offset != end:
            value_count = first_index


@register_kernel_function
def _read_long(data: np.ndarray, offset: int) -> tuple[int, int]:
    """Return the zigzag varint at `offset` of `data`, and the offset after it."""
    bits = np.int64(0)
    for shift in range(0, 70, 7):
        byte = np.int64(data[offset])
        offset += 1
        bits |= (byte & 127) << shift
        if byte < 128:
            break
    return int(((bits >> 1) & (2**63 - 1)) ^ -(bits & 1)), offset
