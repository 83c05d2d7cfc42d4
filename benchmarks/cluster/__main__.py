import argparse
import sys

from benchmarks.cluster import endurance, faults, measures

CORI_NODE_COUNT = 12_076


def measure_backlog_scaling(nodes):
    """Compare the CPU cost per node at `nodes` nodes with that at a tenth as many."""
    small_cost = measures.measure_backlog(nodes // 10, with_quix=True, rounds=3)
    large_cost = measures.measure_backlog(nodes)
    print(f"  cost per node at {nodes:,} nodes against a tenth of them: {large_cost / small_cost - 1:+.0%}")


MEASURES = {
    "backlog": measure_backlog_scaling,
    "wide": lambda nodes: measures.measure_backlog(nodes, "wide"),
    "threads": lambda nodes: measures.measure_backlog(nodes, "threads"),
    "storm": measures.measure_storm,
    "latency": lambda nodes: measures.measure_latency(1000),
    "memory": lambda nodes: measures.measure_memory(),
    "chaos": lambda nodes: faults.check_chaos(),
    "no-model-backlog": lambda nodes: measures.compare_backlog_rates(nodes // 10),
    "no-model-memory": lambda nodes: endurance.measure_endurance(32, hours=72, interval_seconds=15),
    "no-model-state": lambda nodes: endurance.measure_endurance(32, hours=1, interval_seconds=1),
    "no-model-chaos": lambda nodes: faults.check_chaos_without_model(),
    "group-backlog": lambda nodes: faults.check_scale_out(200, 1800, live=False),
    "group-live": lambda nodes: faults.check_scale_out(200, 240, live=True),
}

parser = argparse.ArgumentParser(
    prog="python -m benchmarks.cluster", description="Needs 30 GB of scratch disk."
)
parser.add_argument("measures", nargs="*", metavar="MEASURE", help=f"by default all: {', '.join(MEASURES)}")
parser.add_argument("--nodes", type=int, default=CORI_NODE_COUNT, help="for backlog, wide, threads and storm")
options = parser.parse_args()
if unknown := set(options.measures) - MEASURES.keys():
    parser.error(f"no such measure: {', '.join(unknown)}")
sys.stdout.reconfigure(line_buffering=True)
for name in options.measures or MEASURES:
    MEASURES[name](options.nodes)
