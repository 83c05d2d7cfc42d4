import argparse
import sys

from benchmarks.quality_scoring import DATA_DIRECTORY
from benchmarks.references.comparison import report_comparison, report_product
from benchmarks.references.data_sets import LABELLED_SETS
from benchmarks.references.fault_injection import report_injected_faults
from benchmarks.references.servers import report_servers
from benchmarks.references.variants import report_variants
lazy from benchmarks.references.constant_sweep import report_constant_sweep

STUDIES = {
    "baselines": lambda options: report_comparison(options.names),
    "product": lambda options: report_product(options.names),
    "servers": lambda options: report_servers(),
    "variants": lambda options: report_variants(options.names),
    "injected": lambda options: report_injected_faults(options.names, options.seed),
    "constants": lambda options: report_constant_sweep(options.names),
}

parser = argparse.ArgumentParser(
    prog="python -m benchmarks.references", description=f"Reads {DATA_DIRECTORY}."
)
parser.add_argument("study", nargs="?", choices=STUDIES, default="baselines", help="default: baselines")
parser.add_argument(
    "--sets", nargs="+", default=[""], metavar="PREFIX", help=f"by default all: {', '.join(LABELLED_SETS)}"
)
parser.add_argument("--seed", type=int, default=0, help="of the injected faults")
options = parser.parse_args()
options.names = [name for name in LABELLED_SETS if name.startswith(tuple(options.sets))]
if not options.names:
    parser.error(f"--sets matches no data set: {', '.join(options.sets)}")
if not (DATA_DIRECTORY / "score.py").exists():
    parser.error(f"{DATA_DIRECTORY} must hold the data sets and score.py")
sys.stdout.reconfigure(line_buffering=True)
STUDIES[options.study](options)
