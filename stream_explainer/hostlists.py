"""Slurm and ClusterShell host lists: matching hostnames against one, and folding hostnames into one."""

import fnmatch
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache

from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException
from ClusterShell.RangeSet import RangeSetException

from stream_explainer.errors import UserError

MAX_HOSTNAMES = 100_000
_BRACKETED_RANGES = re.compile(r"\[([^\]]*)\]")
_NUMERIC_RANGE = re.compile(r"(\d{1,99})-(\d{1,99})")
_NUMBERED_HOSTNAME = re.compile(r"(.*?)([0-9]{1,18})([^0-9]*)", re.DOTALL)


class NodePattern:
    """A host list in Slurm or pdsh syntax, with the glob wildcards `*` and `?`.

    Raises `UserError` if `text` is malformed or expands to more than `MAX_HOSTNAMES` names.

    >>> pattern = NodePattern("cn[001-512],rack[1-2]gpu*")
    >>> [node in pattern for node in ("cn007", "cn7", "cn513", "rack2gpu01")]
    [True, False, False, True]
    """

    def __init__(self, text: str) -> None:
        self._literal_names, self._wildcard_regex = _parse_pattern(text)

    def __contains__(self, node: str) -> bool:
        return node in self._literal_names or bool(self._wildcard_regex.match(node))


@lru_cache(256)
def _parse_pattern(text: str) -> tuple[frozenset[str], re.Pattern[str]]:
    """Return the literal hostnames of `text`, and one regular expression for its wildcard entries."""
    size_error = UserError(
        f"The node pattern {text!r} expands to more than {MAX_HOSTNAMES:,} hostnames. Use * instead."
    )
    # Check the range sizes first, because expanding a very large range exhausts memory.
    ranges = (bounds for group in _BRACKETED_RANGES.findall(text) for bounds in _NUMERIC_RANGE.findall(group))
    if sum(abs(int(last) - int(first)) for first, last in ranges) > MAX_HOSTNAMES:
        raise size_error
    try:
        names = NodeSet(text, resolver=RESOLVER_NOGROUP)
    except (NodeSetException, RangeSetException) as error:
        raise UserError(
            f"The node pattern {text!r} is invalid ({error}). Use a host list such as 'cn[001-512],gpu*'."
        ) from None
    if len(names) > MAX_HOSTNAMES:
        raise size_error
    wildcards = {name for name in names if "*" in name or "?" in name}
    return frozenset(names) - wildcards, re.compile("|".join(map(fnmatch.translate, wildcards)) or "(?!)")


def fold_hostnames(hosts: Iterable[str], max_length: int = 300) -> str:
    """Fold `hosts` into a host list, on the last number in each name.

    After about `max_length` characters the list is truncated, and ends with the count of omitted hosts.
    `NodeSet` is not used: it parses each name as a pattern, and takes 1 s to fold 3,000 names like x3c0n1.

    >>> fold_hostnames(["cn003", "cn001", "cn002", "cn007", "gpu9-ib", "gpu10-ib", "login"])
    'cn[001-003,007],gpu[9-10]-ib,login'
    >>> fold_hostnames((f"cn{number}" for number in range(1, 100, 2)), max_length=12)
    'cn[1,3,5,7,9] and 45 more'
    """
    numbers_by_affixes: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    names = set(hosts)
    for name in names:
        match = _NUMBERED_HOSTNAME.fullmatch(name)
        prefix, digits, suffix = match.groups() if match else (name, "", "")
        numbers_by_affixes[prefix, suffix].append(digits)

    entries: list[str] = []
    remaining_length, omitted_count = max_length, len(names)
    for (prefix, suffix), numbers in sorted(numbers_by_affixes.items()):
        if entries and remaining_length <= 0:
            break
        remaining_length -= len(prefix) + len(suffix)
        if "" in numbers:
            numbers.remove("")
            entries.append(prefix)
            omitted_count -= 1
        ranges, listed_count = [], 0
        for run in _group_consecutive_numbers(numbers):
            ranges.append(run[0] if len(run) == 1 else f"{run[0]}-{run[-1]}")
            listed_count += len(run)
            remaining_length -= len(ranges[-1]) + 1
            if remaining_length <= 0:
                break
        omitted_count -= listed_count
        if ranges:
            range_list = ",".join(ranges)
            entries.append(
                f"{prefix}[{range_list}]{suffix}" if listed_count > 1 else prefix + range_list + suffix
            )
    return ",".join(entries) + (f" and {omitted_count:,} more" if omitted_count else "")


def _group_consecutive_numbers(numbers: list[str]) -> Iterator[list[str]]:
    """Yield runs of consecutive `numbers`, in which each is zero-padded to the width of the first."""
    run: list[str] = []
    for digits in sorted(numbers, key=lambda digits: (len(digits), digits)):
        if run and digits != str(int(run[-1]) + 1).zfill(len(run[0])):
            yield run
            run = []
        run.append(digits)
    if run:
        yield run
