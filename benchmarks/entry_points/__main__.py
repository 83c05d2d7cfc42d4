import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.entry_points import commands, library, live

GROUPS = {
    "files": (commands.measure_file_commands, "nodes for 20 minutes", (3, 30, 300)),
    "kafka": (live.measure_kafka_commands, "nodes for 2 minutes", (10, 100, 1000)),
    "texts": (commands.measure_text_commands, "texts", (500, 20_000, 200_000)),
    "library": (library.measure_window_calls, "windows of 200 metrics", (100, 1000, 10_000)),
    "library-files": (library.measure_file_calls, "nodes for 20 minutes", (3, 30, 300)),
    "library-texts": (library.measure_text_calls, "texts", (500, 20_000, 200_000)),
}

parser = argparse.ArgumentParser(prog="python -m benchmarks.entry_points")
parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"by default all: {', '.join(GROUPS)}")
options = parser.parse_args()
if unknown_groups := set(options.groups) - GROUPS.keys():
    parser.error(f"no such group: {', '.join(unknown_groups)}")
for group in options.groups or GROUPS:
    measure_group, unit, sizes = GROUPS[group]
    rows = {}
    for size in (sizes[0], *sizes):  # the smallest size runs twice, since its first run compiles the kernels
        with tempfile.TemporaryDirectory() as directory:
            for name, usage in measure_group(Path(directory), size):
                print(
                    f"{size:,} {unit}, {name}: {usage} ({usage.cpu_seconds:.3g} s of CPU)",
                    file=sys.stderr,
                )
                rows.setdefault(name, {})[size] = usage
    print(f"\n| {unit.capitalize()} | {' | '.join(f'{size:,}' for size in sizes)} |\n|---|---|---|---|")
    for name, usage_by_size in rows.items():
        print(f"| `{name}` | {' | '.join(map(str, usage_by_size.values()))} |", flush=True)
