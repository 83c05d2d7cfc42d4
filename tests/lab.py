"""Part of an LDMS recording of real MPI jobs on small virtual nodes, as files and as Kafka records.

It has 430 s of five nodes. Nodes 1 to 4 run LAMMPS, whose rank on node 2 is stopped for two minutes. Node 16
runs a serial job and leaks memory. `labels.csv` has the times at which the faults were injected.
"""

import csv
import gzip
import json
import math
import random
from pathlib import Path

from tests.recording import merge_by_timestamp
from tests.services.kafka import PARTITIONS

LAB_DIRECTORY = Path(__file__).with_name("data") / "lab"


def convert_to_records(csv_directory):
    """Return the rows of the store_csv files in `csv_directory` as the unkeyed records of store_kafka."""
    rng, records = random.Random(0), []
    for path in sorted(csv_directory.iterdir()):
        with gzip.open(path, "rt") as lines:
            for row in csv.DictReader(lines):
                timestamp = float(row.pop("#Time"))
                del row["Time_usec"]
                values = {name: _parse_cell(text) for name, text in row.items()}
                records.append(
                    {
                        "topic": path.stem,
                        "partition": rng.randrange(PARTITIONS),
                        "key": None,
                        "timestamp_ms": math.ceil(1000 * timestamp),
                        "value": json.dumps({"timestamp": timestamp} | values, separators=(",", ":")),
                    }
                )
    return merge_by_timestamp(records)


def _parse_cell(text):
    if text.isdecimal():
        return int(text)
    try:
        return float(text)
    except ValueError:
        return text
