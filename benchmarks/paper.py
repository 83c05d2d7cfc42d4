"""The CoMTE paper's comparison: its forest, explained by each search, LIME, KernelSHAP and two baselines."""

import argparse
import gzip
import sys
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

from benchmarks.paper_baselines import FeatureSpaceScorers
from stream_explainer.evaluation import baselines
from stream_explainer.evaluation.explanation_metrics import SEARCH_METHOD
from stream_explainer.evaluation.ready import ReadyWindows, evaluate_ready, fit_paper_classifier, read_ready
from stream_explainer.evaluation.study import Plan, Progress
from stream_explainer.runtime.window_sets import read_windows

PAPER_SETTINGS = {"distance": "euclidean", "budget": None}
SEARCH_SETTINGS = {
    "greedy": PAPER_SETTINGS | {"method": "greedy"},
    "hill climbing": PAPER_SETTINGS | {"method": "hill_climbing"},
    "default search": {},
}
COLUMNS = {  # heading: the field of `MethodScores` and its decimal places
    "Size": ("size", 1),
    "Flips": ("flipped", 2),
    "Precision": ("precision", 2),
    "Recall": ("recall", 2),
    "Lipschitz": ("relative_lipschitz", 2),
    "Coverage": ("coverage", 2),
}
WINDOW_COUNTS = {"natops": 12, "faults": 6, "applications": 4}  # per measure and seed
PERTURBATION_COUNT = 1500
_DISJOINT_STRIDE = 3  # LDMS windows this far apart do not overlap


def load_task(data_directory, task):
    """Return the ready windows of `task`, a key of `WINDOW_COUNTS`, from `data_directory`."""
    if task == "natops":
        return read_ready(data_directory / "natops" / "natops.npz")
    directories = [data_directory / "ldms-hpas" / split for split in ("train", "test")]
    train, test = window_sets = [
        read_windows(directory, directory / "labels.csv") for directory in directories
    ]
    y_train, y_test = (
        np.asarray(windows.y) if task == "faults" else read_application_labels(directory, windows.starts)
        for directory, windows in zip(directories, window_sets, strict=True)
    )
    metric_order = [test.metrics.index(name) for name in train.metrics]
    return ReadyWindows(train.x, y_train, test.x[:, metric_order], y_test, train.metrics)


def read_application_labels(split_directory, starts_seconds):
    """Return the application that ran at each of `starts_seconds`, from the names of the run directories."""
    runs = []
    for path in split_directory.glob("*/meminfo.gz"):
        with gzip.open(path, "rt") as lines:
            first_row = next(line for line in lines if line[0].isdigit())
        runs.append((int(float(first_row.split(",")[0])), path.parent.name.partition("-")[2]))
    run_starts_seconds, applications = map(np.array, zip(*sorted(runs), strict=True))
    return applications[np.searchsorted(run_starts_seconds, np.asarray(starts_seconds) + 1, "right") - 1]


def compare_methods(task, data, seed_count, window_count, perturbation_count):
    """Return each seed's `MethodScores` by (search, method), and each seed's macro F1 of the forest."""
    stride = 1 if task == "natops" else _DISJOINT_STRIDE
    strided_data = data._replace(x_train=data.x_train[::stride], y_train=data.y_train[::stride])
    scores_by_method, f1_scores = defaultdict(list), []
    for seed in range(seed_count):
        forest = fit_paper_classifier("forest", data.x_train, data.y_train, seed)
        feature_scorers = FeatureSpaceScorers()
        random_scorer = {baselines.RANDOM_METHOD: baselines.draw_random_scores}
        all_scorers = {
            "LIME": feature_scorers.compute_lime_scores,
            "KernelSHAP": feature_scorers.compute_shap_scores,
            "z-score": baselines.compute_robust_z_scores,
            **random_scorer,
        }
        for search, settings in SEARCH_SETTINGS.items():
            scorers = random_scorer if search == "hill climbing" else all_scorers
            plan = Plan(None, window_count, 3, perturbation_count, seed, scorers, settings)
            evaluation = evaluate_ready("forest", forest, strided_data, plan, Progress())
            for method, scores in evaluation.explanations[0].methods.items():
                scores_by_method[search, method].append(scores)
        f1_scores.append(evaluation.classification.macro_f1)
        print(f"{task}, seed {seed}: {time.process_time():.0f} s of CPU so far", file=sys.stderr)
    return scores_by_method, f1_scores


def format_mean_and_deviation(values, decimals):
    """Format the `values` that are not None, or return a dash if there are none."""
    values = [value for value in values if value is not None]
    return f"{np.mean(values):.{decimals}f} ± {np.std(values):.{decimals}f}" if values else "-"


def print_table(scores_by_method):
    """Print a Markdown table of the first result of `compare_methods`."""
    print(f"| Method | {' | '.join(COLUMNS)} |\n|---|{'---|' * len(COLUMNS)}")
    for (search, method), runs in scores_by_method.items():
        if method == SEARCH_METHOD or search != "hill climbing":
            cells = (
                format_mean_and_deviation([getattr(scores, field) for scores in runs], decimals)
                for field, decimals in COLUMNS.values()
            )
            heading = f"**CoMTE, {search}**" if method == SEARCH_METHOD else method
            print(f"| {heading} | {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory that contains natops/ and ldms-hpas/")
    parser.add_argument("--task", choices=WINDOW_COUNTS, action="append", help="by default all")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--windows", type=int, help=f"per measure and seed; by default {WINDOW_COUNTS}")
    parser.add_argument("--samples", type=int, default=PERTURBATION_COUNT, help="for LIME and KernelSHAP")
    arguments = parser.parse_args()
    for task in arguments.task or WINDOW_COUNTS:
        data, window_count = load_task(arguments.data, task), arguments.windows or WINDOW_COUNTS[task]
        scores_by_method, f1_scores = compare_methods(
            task, data, arguments.seeds, window_count, arguments.samples
        )
        print(f"\n{task}: {data.x_train.shape} to train, {len(data.x_test)} to test")
        print(f"Macro F1 {format_mean_and_deviation(f1_scores, 2)}\n")
        print_table(scores_by_method)


if __name__ == "__main__":
    main()
