"""Generated inputs of any size."""

import csv
from functools import cache

import numpy as np

from benchmarks.training_scale import START_SECONDS, read_recorded_samplers
from stream_explainer.training.labels import read_labels
from tests.recording import RECORDING_DIRECTORY

_RECORDING_START_SECONDS = 1798879076
HISTORY_SECONDS = 1200


@cache
def _load_recording():
    return list(read_recorded_samplers())


def write_history(directory, node_count):
    """Write `csv/` in store_csv format and `labels.csv`. Each node is the recording at a different offset."""
    (directory / "csv").mkdir()
    offset_seconds_by_node = {f"cn{node:04}": node * 337 % 800 for node in range(1, node_count + 1)}
    for sampler, header, rows_by_second in _load_recording():
        lines_by_second = [[",".join(row) for row in rows] for rows in rows_by_second]
        with (directory / "csv" / sampler).open("w") as file:
            file.write(f"#Time,Time_usec,ProducerName,component_id,{','.join(header)}\n")
            for second in range(HISTORY_SECONDS):
                file.writelines(
                    f"{START_SECONDS + second}.002000,2000,{node},{int(node[2:])},{row}\n"
                    for node, offset_seconds in offset_seconds_by_node.items()
                    for row in lines_by_second[offset_seconds + second]
                )
    with (directory / "labels.csv").open("w") as file:
        file.write("node,start,end,label\n")
        for span in read_labels([RECORDING_DIRECTORY / "train/labels.csv"]).spans:
            for node, offset_seconds in offset_seconds_by_node.items():
                start, end = (
                    START_SECONDS + bound_us // 10**6 - _RECORDING_START_SECONDS - offset_seconds
                    for bound_us in (span.start_us, span.end_us)
                )
                if end > START_SECONDS and start < START_SECONDS + HISTORY_SECONDS:
                    file.write(f"{node},{start},{end},{span.label}\n")


def generate_windows(window_count, metric_count=200):
    """Return noisy windows of shape (window_count, metric_count, 45), and their labels.

    Each of three faults adds an offset or a trend to three metrics.
    """
    rng = np.random.default_rng(0)
    x = rng.standard_normal((window_count, metric_count, 45), np.float32)
    x += rng.uniform(5, 50, (metric_count, 1)) + rng.standard_normal((window_count, metric_count, 1))
    y = np.array(["healthy", "a", "healthy", "b", "healthy", "c"])[np.arange(window_count) % 6]
    for fault_index, (fault, change) in enumerate({"a": 9, "b": -9, "c": np.linspace(0, 20, 45)}.items()):
        x[y == fault, 3 * fault_index : 3 * fault_index + 3] += change
    return x, y


def generate_texts(text_count, class_count=12, vocabulary_size=50_000):
    """Return `text_count` texts and their labels. Each has about 40 Zipfian words, 10% class-specific."""
    rng = np.random.default_rng(0)
    letters = np.array(list("abcdefghijklmnopqrstuvwxyz"))
    words = np.array(
        ["".join(characters) for characters in rng.choice(letters, (vocabulary_size, 7))], object
    )
    labels, lengths = rng.integers(class_count, size=text_count), rng.geometric(1 / 35, text_count) + 5
    ranks = rng.zipf(1.2, lengths.sum())
    ranks += (rng.random(len(ranks)) < 0.1) * 1000 * (1 + labels.repeat(lengths))
    words_by_text = np.split(words[ranks % vocabulary_size], lengths.cumsum()[:-1])
    return [" ".join(text_words) for text_words in words_by_text], [f"class{label}" for label in labels]


def write_texts(path, text_count):
    """Write `text_count` generated texts and their labels to the CSV file `path`."""
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *zip(*generate_texts(text_count), strict=True)])
