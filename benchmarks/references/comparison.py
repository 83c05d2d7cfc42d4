"""The product's figures on every data set, and the baselines' on those that have faults."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache

from benchmarks.quality_scoring import DATA_DIRECTORY
from benchmarks.references.data_sets import LABELLED_SETS
from benchmarks.references.replay import read_window_groups, replay_directory
from benchmarks.references.scoring import (
    count_errors,
    format_detection_counts,
    group_by_job_and_time,
    print_table,
    score_events,
    select_anomaly_events,
)
lazy from benchmarks.references.baseline_scores import BASELINES
lazy from benchmarks.references.features import collect_window_levels
lazy from benchmarks.references.threshold_search import find_best_result


def report_product(names: Sequence[str]) -> dict[str, dict]:
    """Print the product's figures on the data sets `names`, and return the grouped ones by name."""
    rows, grouped_scores = [], {}
    for name in names:
        data_set = LABELLED_SETS[name]
        events = select_anomaly_events(replay_directory(data_set.directory))
        score = score_events(events, data_set.labels_path)
        grouped_scores[name] = score_events(group_by_job_and_time(events), data_set.labels_path)
        explanations = [event["explanation"] or {} for event in events if event["state"] != "resolved"]
        flipped_count = sum(explanation.get("flipped", False) for explanation in explanations)
        rows.append(
            [
                name,
                *(score[key] for key in ("faults", "found", "cause_first", "other")),
                grouped_scores[name]["other"],
                score["median_delay"],
                score["mean_metrics"],
                f"{flipped_count} of {len(explanations)}",
                ", ".join(f"{count} {label}" for label, count in score["missed"].items()),
            ]
        )
    header = "Data set", "Faults", "Found", "Cause first", "Other", "Other, grouped", "Median delay (s)"
    print_table("The product, with its defaults", [*header, "Metrics", "Flipped", "Missed"], rows)
    return grouped_scores


def report_comparison(names: Sequence[str]) -> None:
    """Print the product's figures, and each baseline's at its best setting on each of the data sets `names`.

    A data set without faults is left out of the second table, because its best threshold is infinite.
    """
    read_cached_levels = cache(lambda directory: collect_window_levels(read_window_groups(directory)))
    rows, setting_rows, error_counts = [], [], defaultdict(int)
    for name, product_score in report_product(names).items():
        if not product_score["faults"]:
            continue
        data_set, scores = LABELLED_SETS[name], {"Product": product_score}
        test = read_cached_levels(data_set.directory)
        history = read_cached_levels(DATA_DIRECTORY / (data_set.history_path or data_set.path))
        results = {
            key: find_best_result(test, score(history, test), data_set.labels_path)
            for key, score in BASELINES.items()
        }
        scores |= {key: result.score for key, result in results.items()}
        for key, score in scores.items():
            error_counts[key] += count_errors(score)
        rows.append([name, product_score["faults"], *map(format_detection_counts, scores.values())])
        setting_rows.append([name, *(result.setting for result in results.values())])
    rows.append(["Missed plus other", None, *error_counts.values()])
    print_table("Found / other, grouped by job and time", ["Data set", "Faults", "Product", *BASELINES], rows)
    print_table(
        "Best settings: features, threshold, consecutive windows", ["Data set", *BASELINES], setting_rows
    )
