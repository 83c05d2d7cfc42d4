"""Conversion between text, `datetime` and timestamps in integer microseconds since the Unix epoch."""

import re
import warnings
from datetime import UTC, datetime, timedelta
from functools import lru_cache

from dateutil import parser

SECOND_US = 1_000_000
"""One second in microseconds, the unit of every timestamp and duration inside the package."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_FORMAT_HINT = "Write epoch seconds or ISO 8601, such as 2027-01-02T09:13:15Z."
_DECIMAL_NUMBER = re.compile(
    r"(\d{1,3}(?:([,. '\u00a0\u202f\u2019])\d{3})(?:\2\d{3}){1,3}|\d+)(?:[.,](\d*))?"
)
_MAX_EPOCH_SECONDS = 10**10  # numbers from this value up are epoch milliseconds
_MINUTES_AND_SECONDS = re.compile(r"(?<=\d):([0-5]\d):([0-5]\d(?:[.,]\d+)?)(?![\d:])")


class AmbiguousTimeError(ValueError):
    """The text is a time, but does not determine a unique timestamp."""


def parse_time(text: str, pattern: str | None = None) -> int:
    """Parse `text`, an epoch number or a date, into microseconds since the epoch.

    A date without a time zone is in UTC. `pattern` is a `strptime` format, for dates that are otherwise
    ambiguous. Raises `ValueError` or `AmbiguousTimeError`, with a message for the user.

    >>> parse_time("1,800,000,000"), parse_time("2027-01-15T09:00:00+01:00"), parse_time("15 Jan 2027 8:00")
    (1800000000000000, 1800000000000000, 1800000000000000)
    """
    if pattern:
        return convert_to_microseconds(datetime.strptime(text, pattern))
    if number_match := _DECIMAL_NUMBER.fullmatch(text):
        number = float(re.sub(r"\D", "", number_match[1]) + "." + (number_match[3] or ""))
        if number >= 1000 * _MAX_EPOCH_SECONDS:
            raise ValueError(f"{text[:100]!r} is too large for a time. {_FORMAT_HINT}")
        return round(number * (SECOND_US if number < _MAX_EPOCH_SECONDS else 1000))
    # Scientific notation is accepted only with more digits than a spreadsheet rounds to.
    if re.fullmatch(r"\d\.\d{7,20}e\+?0?9", text, re.IGNORECASE):
        return round(float(text) * SECOND_US)
    if re.fullmatch(r"[\d.,]+e\+?\d+", text, re.IGNORECASE):
        raise AmbiguousTimeError(
            f"{text[:100]!r} was rounded by a spreadsheet. Format the column as an integer."
        )
    try:
        return convert_to_microseconds(datetime.fromisoformat(text))
    except ValueError:
        text = text[:100]
    # dateutil is slow. With the minutes and seconds set to zero, one cached result serves a whole hour.
    offset_match = _MINUTES_AND_SECONDS.search(text)
    candidates_us = _parse_date_candidates(
        text.replace(offset_match[0], ":00:00", 1) if offset_match else text
    )
    if not candidates_us:
        raise ValueError(f"{text!r} is not a time. {_FORMAT_HINT}")
    if len(candidates_us) > 1:
        raise AmbiguousTimeError(f"{text!r} could be more than one date. {_FORMAT_HINT}")
    offset_seconds = (
        60 * int(offset_match[1]) + float(offset_match[2].replace(",", ".")) if offset_match else 0
    )
    return min(candidates_us) + round(offset_seconds * SECOND_US)


def format_rfc3339(timestamp_us: int) -> str:
    """Format `timestamp_us` as an RFC 3339 time in UTC, truncated to the second.

    >>> format_rfc3339(1_800_000_000_900_000)
    '2027-01-15T08:00:00Z'
    """
    return f"{convert_to_datetime(timestamp_us):%Y-%m-%dT%H:%M:%SZ}"


def convert_to_datetime(timestamp_us: int) -> datetime:
    """Convert `timestamp_us`, in microseconds since the epoch, to a UTC `datetime`."""
    return _EPOCH + timedelta(microseconds=int(timestamp_us))


def convert_to_microseconds(time: datetime) -> int:
    """Convert `time` to microseconds since the epoch. A naive `time` is taken as UTC."""
    return (time.replace(tzinfo=time.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)


@lru_cache(maxsize=4096)
def _parse_date_candidates(text: str) -> frozenset[int]:
    """Return the timestamps in microseconds that `text` can denote: none if invalid, two if ambiguous."""
    is_year_first = bool(re.match(r"\d{4}\D", text))
    normalized = re.sub(r"(GMT|UTC)\s*(?=[+-])", " ", text)  # dateutil inverts the sign in "GMT+1"
    normalized = re.sub(r"(?<=[+-]\d{4}) \(?[A-Za-z ]+\)?$", "", normalized)  # zone name after an offset
    try:
        with warnings.catch_warnings(action="error"):  # dateutil only warns about an unknown time zone
            # The results differ if a date component is missing, or if day and month are interchangeable.
            first = parser.parse(normalized, default=datetime(2000, 1, 1))
            second = parser.parse(normalized, default=datetime(2004, 3, 3), dayfirst=not is_year_first)
        return frozenset(map(convert_to_microseconds, (first, second)))
    except ValueError, ArithmeticError, LookupError, TypeError, Warning:
        return frozenset()
