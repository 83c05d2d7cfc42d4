"""A simulated cluster: the recording repeated under other component ids, shifted in time."""

import random
import re
from datetime import datetime

from tests.recording import START, read_capture

_PREFIX = re.compile(r'\{"timestamp":(\d+)(\.\d+),"component_id":1,')
_RECORDING_SECONDS = 1200


def simulate_cluster(nodes, seconds, seed=0, keyed=False):
    """Return `seconds` of records in time order. Each node starts at a random time and drops a few rows."""
    rng, records = random.Random(seed), []
    for node in range(1, nodes + 1):
        first = rng.randrange(_RECORDING_SECONDS - seconds) if seconds < _RECORDING_SECONDS else 0
        # One node in eight stops sending for 90 s.
        pause_start = rng.randrange(20, seconds // 2) if node % 8 == 3 else seconds
        for offset in range(0, seconds, _RECORDING_SECONDS):
            shift = offset - first
            for record in read_capture(first, first + min(_RECORDING_SECONDS, seconds - offset)):
                prefix = _PREFIX.match(record["value"])
                second = int(prefix[1]) + shift
                if rng.random() > 0.002 and not pause_start <= second - START < pause_start + 90:
                    suffix = record["value"][prefix.end() :]
                    value = f'{{"timestamp":{second}{prefix[2]},"component_id":{node},{suffix}'
                    routing = (
                        {"key": str(node), "partition": None} if keyed else {"partition": rng.randrange(4)}
                    )
                    records.append(
                        record
                        | routing
                        | {"value": value, "timestamp_ms": record["timestamp_ms"] + 1000 * shift}
                    )
    return sorted(records, key=lambda record: record["timestamp_ms"])


def select_interval(records, first, last=10**6):
    """Return the `records` from `first` up to `last` seconds after START."""
    return [record for record in records if first <= record["timestamp_ms"] / 1000 - START < last]


def select_final_events(events, seconds):
    """Return the `events` that do not depend on how long a feed of `seconds` was idle after its end."""

    def is_final(event):
        end = datetime.fromisoformat(event["window"]["end"]).timestamp()
        return end < START + seconds - 25

    return [event for event in events if is_final(event)]
