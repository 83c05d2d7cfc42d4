"""Replaying each data set after changes to its files that should not change the result, or not by much."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from benchmarks.references.data_sets import LABELLED_SETS, Tables, get_key_columns, read_tables
from benchmarks.references.replay import replay_tables
from benchmarks.references.scoring import format_detection_counts, print_table, score_events

_NON_METRICS = {"#Time", "Time_usec", "component_id", "job_id", "app_id", "time", "node", "netdev_list.name"}


@dataclass(frozen=True)
class ColumnConversion:
    """The columns that match `pattern` become `value * factor + offset`, with `suffix` after their names."""

    pattern: str
    suffix: str
    factor: float
    offset: float = 0


_STATED_UNITS = (
    ColumnConversion(r"^(rapl_)?power$", "_kw", 1e-3),
    ColumnConversion(r"^(cpu\d|inlet)_temp$", "_fahrenheit", 1.8, 32),
    ColumnConversion(r"^clock$", "_ghz", 1e-3),
)
_UNSTATED_UNITS = (ColumnConversion(r"^((rapl_)?power|clock|mem(ory)?_used|cpu_load|fan\w+)$", "", 1000),)
_UNSTATED_FAHRENHEIT = (ColumnConversion(r"^(cpu\d|inlet)_temp$", "", 1.8, 32),)


def rename_nodes(tables: Tables) -> tuple[Tables, Mapping[str, str]]:
    """Return `tables` with random numbers as node names, and the original name of each."""
    node_columns = {file_name: get_key_columns(table)[1] for file_name, table in tables.items()}
    nodes = sorted(
        {node for file_name, table in tables.items() for node in table[node_columns[file_name]].unique()}
    )
    numbers = np.random.default_rng(0).choice(90_000, len(nodes), replace=False) + 10_000
    new_names = dict(zip(nodes, map(str, numbers), strict=True))
    renamed = {
        name: table.with_columns(pl.col(node_columns[name]).replace(new_names))
        for name, table in tables.items()
    }
    return renamed, {new_name: node for node, new_name in new_names.items()}


def reorder_columns(table: pl.DataFrame) -> pl.DataFrame:
    """Return `table` with its metric columns in random order."""
    metrics = [name for name in table.columns if name not in _NON_METRICS]
    return table.select(pl.exclude(metrics), *np.random.default_rng(0).permutation(metrics).tolist())


def convert_columns(conversions: Sequence[ColumnConversion], table: pl.DataFrame) -> pl.DataFrame:
    """Return `table` with `conversions` applied."""
    for conversion in conversions:
        names = table.select(pl.col(conversion.pattern)).columns
        table = table.with_columns(
            (pl.col(names).cast(pl.Float64) * conversion.factor + conversion.offset).round(6)
        )
        table = table.rename({name: name + conversion.suffix for name in names})
    return table


def halve_sampling_rate(table: pl.DataFrame) -> pl.DataFrame:
    """Return the rows of `table` in every other sampling interval."""
    time_column, node_column = get_key_columns(table)
    time_seconds = pl.col(time_column).cast(pl.Float64)
    gaps_seconds = table.select(time_seconds.diff().over(node_column)).to_series()
    interval_seconds = round(gaps_seconds.filter(gaps_seconds > 0).median())
    return table.filter((time_seconds // interval_seconds) % 2 == 0)


def anonymize_metric_names(factor: float, table: pl.DataFrame) -> pl.DataFrame:
    """Return a plain `table` with its metrics times `factor`, under names that the catalog does not know."""
    if "time" not in table.columns:
        return table
    metrics = [name for name in table.columns if name not in _NON_METRICS]
    table = table.with_columns((pl.col(metrics).cast(pl.Float64) * factor).round(6))
    return table.rename({name: f"x{index}" for index, name in enumerate(metrics)})


def remove_job_ids(table: pl.DataFrame) -> pl.DataFrame:
    """Return `table` with no job ids. LDMS writes 0 if it has none."""
    return (
        table.with_columns(job_id=pl.lit("0"))
        if "#Time" in table.columns
        else table.drop("job_id", strict=False)
    )


TABLE_VARIANTS: dict[str, Callable[[pl.DataFrame], pl.DataFrame]] = {
    "Columns reordered": reorder_columns,
    "kW, °F, GHz in the names": partial(convert_columns, _STATED_UNITS),
    "Times 1,000, same names": partial(convert_columns, _UNSTATED_UNITS),
    "°F, same names": partial(convert_columns, _UNSTATED_FAHRENHEIT),
    "Half the rate": halve_sampling_rate,
    "No job ids": remove_job_ids,
    "No roles": partial(anonymize_metric_names, 1),
    "No roles, times 1,000": partial(anonymize_metric_names, 1000),
}


def report_variants(names: Sequence[str]) -> None:
    """Print found / other on each of the data sets `names`. A variant that changes no row is left blank."""
    rows = []
    for name in names:
        tables, labels_path = read_tables(LABELLED_SETS[name].directory), LABELLED_SETS[name].labels_path
        renamed, original_names = rename_nodes(tables)
        event_lists = [
            replay_tables(tables),
            [e | {"node": original_names[e["node"]]} for e in replay_tables(renamed)],
        ]
        for transform in TABLE_VARIANTS.values():
            changed = {file_name: transform(table) for file_name, table in tables.items()}
            is_unchanged = all(changed[file_name].equals(table) for file_name, table in tables.items())
            event_lists.append(None if is_unchanged else replay_tables(changed))
        scores = [None if events is None else score_events(events, labels_path) for events in event_lists]
        rows.append([name, *(score and format_detection_counts(score) for score in scores)])
    print_table("Found / other incidents", ["Data set", "Unchanged", "Nodes renamed", *TABLE_VARIANTS], rows)
