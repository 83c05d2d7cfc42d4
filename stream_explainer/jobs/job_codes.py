"""Job ids are text. Arrays, model files and `rekey` messages represent them as int64 job codes.

| Code | Meaning |
|---|---|
| `UNKNOWN_JOB` (-1) | The input does not say whether the node has a job. |
| `NO_JOB` (0) | The input says that the node has no job. |
| 1 to 2**62 - 1 | The job whose id is this decimal number. |
| 2**62 and above | A hash of any other id, or of a set of ids separated by `;`. |

The maximum of several codes is therefore the most informative one. A code depends only on the id, so it is
the same in every process, and one table per process can map hashed codes back to ids. Encoding an id fills
that table. Never convert codes to floats, which round them.
"""

import hashlib
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from stream_explainer.jobs.job_id_table import JobIdTable

UNKNOWN_JOB = -1
NO_JOB = 0
MAX_JOB_ID_LENGTH = 8192
"""Characters in one id or list of ids. This fits several hundred jobs on one node."""

_FIRST_HASHED_CODE = 2**62
_SEPARATOR = ";"
# pandas writes an integer column that has empty cells as floats. `4119.1` is a task of a Grid Engine array.
_INTEGER = re.compile(r"\+?([0-9]++)(?:\.0++)?")
_PLACEHOLDER = re.compile(r"|-|-?nan|#?n/?a|none|null|\(null\)", re.IGNORECASE)
_NEGATIVE_NUMBER = re.compile(r"-[0-9.]+")

_TABLE = JobIdTable(max_entries=2**18, max_characters=2**24)


def has_job(value: Any) -> Any:
    """Return whether `value` indicates a job. An unknown job does not count as one.

    `value` is a job code, or the fraction of a window's steps that have a job: a scalar or an array.
    A Numba kernel can call this function after passing it to `jit.inner`.
    """
    return value > 0


def is_job_known(job_code: Any) -> Any:
    """Return whether `job_code`, a scalar or an array, is a job or `NO_JOB`."""
    return job_code >= NO_JOB


def encode_job_id(text: str, empty_code: int = UNKNOWN_JOB) -> int:
    """Return the code of `text`: one job id, or several separated by `;` in any order.

    Empty text and placeholders such as `N/A` give `empty_code`. A negative number, and text longer than
    `MAX_JOB_ID_LENGTH`, give `UNKNOWN_JOB`.

    >>> encode_job_id("4119"), encode_job_id("0"), encode_job_id(""), encode_job_id("", NO_JOB)
    (4119, 0, -1, 0)
    >>> get_job_id(encode_job_id("4119_3; 98"))
    '98;4119_3'
    """
    if len(text) < 19 and text.isascii() and text.isdecimal():  # fast path
        return int(text)
    if len(text) > MAX_JOB_ID_LENGTH:
        return UNKNOWN_JOB
    members = {
        (match[1].lstrip("0") or "0") if (match := _INTEGER.fullmatch(member)) else member
        for member in map(str.strip, text.split(_SEPARATOR))
        if not _PLACEHOLDER.fullmatch(member)
    }
    if not members:
        return empty_code
    if any(map(_NEGATIVE_NUMBER.fullmatch, members)):
        return UNKNOWN_JOB
    job_id = _SEPARATOR.join(sorted(members - {"0"}, key=lambda member: (len(member), member))) or "0"
    if len(job_id) < 20 and job_id.isascii() and job_id.isdecimal() and int(job_id) < _FIRST_HASHED_CODE:
        return int(job_id)
    digest = hashlib.blake2b(job_id.encode(errors="replace"), digest_size=8).digest()
    job_code = _FIRST_HASHED_CODE + int.from_bytes(digest) % _FIRST_HASHED_CODE
    _TABLE.store_job_id(job_code, job_id)
    return job_code


def encode_job_ids(texts: Sequence[str], empty_code: int = UNKNOWN_JOB) -> np.ndarray:
    """Return `encode_job_id` of each of `texts`, as int64 of shape (len(texts),)."""
    job_codes = {text: encode_job_id(text, empty_code) for text in dict.fromkeys(texts)}
    return np.fromiter(map(job_codes.__getitem__, texts), np.int64, len(texts))


def encode_job_numbers(
    numbers: np.ndarray, residuals: np.ndarray | None = None, empty_code: int = UNKNOWN_JOB
) -> np.ndarray:
    """Return the int64 codes of a numeric job column: the same as if each number had been text.

    `numbers` is float64 of shape (rows,), and NaN gives `empty_code`. `residuals`, of the same shape, is each
    exact integer minus its float64 value.
    """
    is_plain = (numbers >= 0) & (numbers < _FIRST_HASHED_CODE) & (numbers == np.floor(numbers))
    job_codes = np.where(is_plain, numbers, np.where(np.isnan(numbers), empty_code, UNKNOWN_JOB))
    job_codes = job_codes.astype(np.int64)
    if residuals is not None:
        job_codes += residuals * is_plain
    if len(other_rows := np.flatnonzero(~is_plain & (numbers > 0) & np.isfinite(numbers))):
        corrections = [0] * len(other_rows) if residuals is None else residuals[other_rows].tolist()
        texts = [
            str(int(number) + correction if number.is_integer() else number)
            for number, correction in zip(numbers[other_rows].tolist(), corrections, strict=True)
        ]
        job_codes[other_rows] = encode_job_ids(texts)
    return job_codes


def get_job_id(job_code: int) -> str | None:
    """Return the id of `job_code`, or None for `NO_JOB` and `UNKNOWN_JOB`.

    The ids of several jobs are sorted and separated by `;`. A hashed code that is not in the table gives its
    own decimal digits, which still distinguish it from other jobs.
    """
    if not has_job(job_code):
        return None
    return _TABLE.find_job_id(int(job_code)) or str(job_code)


def get_member_jobs(job_code: int) -> tuple[int, ...]:
    """Return the code of each job in `job_code`: none for `NO_JOB` and `UNKNOWN_JOB`.

    >>> get_member_jobs(encode_job_id("12;7")), get_member_jobs(7), get_member_jobs(NO_JOB)
    ((7, 12), (7,), ())
    """
    job_id = get_job_id(job_code)
    if job_id is None:
        return ()
    return tuple(map(encode_job_id, job_id.split(_SEPARATOR))) if _SEPARATOR in job_id else (int(job_code),)


def export_job_ids(job_codes: np.ndarray | Sequence[int]) -> list[str]:
    """Return the ids that another process needs to resolve `job_codes` (any shape), in order of code.

    The list is empty if all ids are plain numbers. Store it with the codes and pass it to `import_job_ids`.
    """
    codes = np.asarray(job_codes, np.int64)
    hashed_codes = np.unique(codes[codes >= _FIRST_HASHED_CODE]).tolist()
    return list(filter(None, map(_TABLE.find_job_id, hashed_codes)))


def import_job_ids(job_ids: Iterable[str]) -> None:
    """Add `job_ids`, a result of `export_job_ids`, to this process's table."""
    for job_id in job_ids:
        encode_job_id(job_id)


def has_job_ended(job_id: str | None, code: int) -> bool:
    """Return whether a node that ran `job_id`, and now reports `code`, is known to run none of those jobs.

    >>> [has_job_ended("7;12", code) for code in (7, 8, NO_JOB, UNKNOWN_JOB)]
    [False, True, True, False]
    """
    if job_id is None or not is_job_known(code):
        return False
    return set(get_member_jobs(encode_job_id(job_id))).isdisjoint(get_member_jobs(code))
