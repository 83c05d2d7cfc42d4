"""Feeds mutated input to every decoder, file reader and the model loader, under memory and time limits.

    python -m benchmarks.fuzz [--inputs 100000] [--seed 0] [TARGET...]

An input passes if it is read or rejected, or raises UserError. Each target runs in its own process.
"""

import argparse
import faulthandler
import random
import resource
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path

from benchmarks.fuzz_targets import TARGETS

MAX_MEMORY_GIB = 4
TIMEOUT_SECONDS = 20


def fuzz_target(name, input_count, seed):
    """Run the target `name` on `input_count` inputs, print a summary, and return whether any crashed."""
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_GIB * 2**30,) * 2)
    faulthandler.enable()
    crashes, max_seconds, accepted_count = {}, 0.0, 0
    with tempfile.TemporaryDirectory() as directory:
        target = TARGETS[name](Path(directory))
        target.run_iteration(random.Random("warm up"))
        start_seconds = time.process_time()
        for step in range(-(-input_count // target.inputs_per_iteration)):
            faulthandler.dump_traceback_later(TIMEOUT_SECONDS, exit=True)
            step_start_seconds = time.process_time()
            try:
                accepted_count += target.run_iteration(random.Random(f"{seed} {step}"))
            except Exception as error:
                frame = traceback.extract_tb(error.__traceback__)[-1]
                if crashes.setdefault((type(error), frame.filename, frame.lineno), step) == step:
                    print(f"{name}: step {step} of seed {seed}", file=sys.stderr)
                    traceback.print_exc(limit=-6)
            max_seconds = max(max_seconds, time.process_time() - step_start_seconds)
        faulthandler.cancel_dump_traceback_later()
    peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    print(
        f"{name:16} {input_count:,} inputs, {accepted_count / input_count:4.0%} accepted, "
        f"{len(crashes)} kinds of crash, slowest run {max_seconds:.2f} s, peak {peak_mib} MiB, "
        f"{time.process_time() - start_seconds:.0f} s in all"
    )
    return bool(crashes)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", default=list(TARGETS), help=", ".join(TARGETS))
    parser.add_argument("--inputs", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if len(options.targets) == 1:
        return fuzz_target(options.targets[0], options.inputs, options.seed)
    command = [
        sys.executable,
        "-m",
        "benchmarks.fuzz",
        f"--inputs={options.inputs}",
        f"--seed={options.seed}",
    ]
    statuses = {name: subprocess.run([*command, name]).returncode for name in options.targets}
    failed = [f"{name} (status {status})" for name, status in statuses.items() if status]
    return f"Failed: {', '.join(failed)}" if failed else 0


if __name__ == "__main__":
    sys.exit(main())
