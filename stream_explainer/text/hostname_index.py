"""An index of recent texts by the tokens in them that could be host names.

It needs no list of nodes, so the result is the same whether a text or its node's rows are read first.
"""

import re
import sys
from bisect import insort
from collections import Counter
from collections.abc import Iterator

from stream_explainer.text.messages import TextMessage
from stream_explainer.time_conversion import SECOND_US

MINUTE_US = 60 * SECOND_US
_HOSTNAME = re.compile(r"[a-z0-9]+(?:[-_.][a-z0-9]+)*")
_ANSI_ESCAPE = re.compile(r"\x1b\[[0-9;]*[a-z]")
_MESSAGE_OVERHEAD_BYTES, _ENTRY_OVERHEAD_BYTES = 400, 250  # Python's object overhead, without the characters


def extract_hostnames(message: TextMessage) -> set[tuple[str, str]]:
    """Return `(host, domain)` for `message.node` and for each token of the text that could be a host name.

    >>> sorted(extract_hostnames(TextMessage(0, "", "CN10.hpc.org, cn2-bmc.", None)))
    [('cn10', 'hpc.org'), ('cn2-bmc', '')]
    """
    tokens = _HOSTNAME.findall(_ANSI_ESCAPE.sub(" ", message.text.lower()))
    # Monitoring systems join a host name and a check name with an underscore.
    names = {*tokens, *(part for token in tokens if "_" in token for part in token.split("_"))}
    # A bare number in a text is seldom a node, even at a site that names nodes by numeric id.
    hostnames = {_split_hostname(name) for name in names if not name.isdecimal()}
    return hostnames | {_split_hostname(message.node)} if message.node else hostnames


def _split_hostname(name: str) -> tuple[str, str]:
    host, _, domain = name.lower().partition(".")
    return (name, "") if host.isdecimal() else (host, domain)


class _MinuteBucket:
    def __init__(self) -> None:
        self.entries_by_host: dict[str, list[tuple[TextMessage, str]]] = {}  # sorted (message, domain) pairs
        self.size_bytes = 0
        self._reference_counts: Counter[str] = Counter()  # by message id

    def add_message(self, message: TextMessage, max_per_host: int) -> None:
        for host, domain in extract_hostnames(message):
            entries = self.entries_by_host.setdefault(host, [])
            if len(entries) == max_per_host and message >= entries[-1][0]:
                continue
            duplicates = (entry for entry in entries if entry[0].text == message.text and entry[1] == domain)
            duplicate = next(duplicates, None)
            if duplicate and duplicate[0] <= message:
                continue
            if evicted := duplicate or (len(entries) == max_per_host and entries[-1]):
                entries.remove(evicted)
                self._update_reference_count(evicted[0], -1)
            insort(entries, (message, domain))
            self._update_reference_count(message, 1)

    def _update_reference_count(self, message: TextMessage, delta: int) -> None:
        old_count = self._reference_counts.pop(message.id, 0)
        if new_count := old_count + delta:
            self._reference_counts[message.id] = new_count
        self.size_bytes += delta * _ENTRY_OVERHEAD_BYTES
        if not old_count or not new_count:
            self.size_bytes += delta * (_MESSAGE_OVERHEAD_BYTES + sys.getsizeof(message.text))


class HostnameIndex:
    """Retains the first `max_per_minute` distinct texts per host and minute, whatever the insertion order.

    Above `max_bytes`, an insertion evicts the minutes farthest from its own.
    """

    def __init__(self, max_per_minute: int, max_bytes: int) -> None:
        self._max_per_minute, self._max_bytes = max_per_minute, max_bytes
        self._buckets: dict[int, _MinuteBucket] = {}  # by minutes since the epoch
        self._size_bytes = 0

    def add_message(self, message: TextMessage) -> None:
        """Index `message`, or drop it if its minute alone exceeds `max_bytes`."""
        minute = message.timestamp_us // MINUTE_US
        while self._size_bytes > self._max_bytes:
            farthest_minute = max(self._buckets, key=lambda other: abs(other - minute))
            if farthest_minute == minute:
                return
            self._size_bytes -= self._buckets.pop(farthest_minute).size_bytes
        bucket = self._buckets.setdefault(minute, _MinuteBucket())
        self._size_bytes -= bucket.size_bytes
        bucket.add_message(message, self._max_per_minute)
        self._size_bytes += bucket.size_bytes

    def find_messages(self, node: str, start_us: int, end_us: int) -> Iterator[TextMessage]:
        """Yield the messages from `start_us` to `end_us` inclusive that name `node`, in time order.

        A name without a domain matches the same host in any domain.
        """
        host, node_domain = _split_hostname(node)
        first_minute, last_minute = start_us // MINUTE_US, end_us // MINUTE_US
        for minute in sorted(minute for minute in self._buckets if first_minute <= minute <= last_minute):
            for message, domain in self._buckets[minute].entries_by_host.get(host, ()):
                is_same_domain = domain == node_domain or not (domain and node_domain)
                if is_same_domain and start_us <= message.timestamp_us <= end_us:
                    yield message

    def evict_old_minutes(self, cutoff_us: int) -> None:
        """Remove the minutes that end at or before `cutoff_us`."""
        for minute in [minute for minute in self._buckets if minute < cutoff_us // MINUTE_US]:
            self._size_bytes -= self._buckets.pop(minute).size_bytes
