"""Changing one node's raw readings for the duration of a fault."""

import numpy as np
import polars as pl

from benchmarks.references.data_sets import Tables, get_key_columns


class TableEditor:
    """A copy of `tables` whose numeric columns can be changed. A metric name must be in one table only."""

    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._file_names = {name: file_name for file_name, table in tables.items() for name in table.columns}
        self._columns: dict[str, np.ndarray] = {}
        self._rows: dict[tuple[str, str], tuple[np.ndarray, np.ndarray]] = {}

    @property
    def metric_names(self) -> list[str]:
        """The column names of all tables."""
        return list(self._file_names)

    def get_column(self, metric: str) -> np.ndarray:
        """Return the writable float64 column `metric`, with NaN for an empty cell."""
        if metric not in self._columns:
            self._columns[metric] = self._parse_column(metric).to_numpy(writable=True)
        return self._columns[metric]

    def find_rows(self, metric: str, node: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the row indices of `node` in the table of `metric`, and their times in seconds.

        Rows of the loopback interface are left out, so that a time has one row.
        """
        key = self._file_names[metric], node
        if key not in self._rows:
            table = self._tables[key[0]]
            time_column, node_column = get_key_columns(table)
            mask = table[node_column] == node
            if "netdev_list.name" in table.columns:
                mask &= table["netdev_list.name"] != "lo"
            rows = mask.arg_true()
            self._rows[key] = rows.to_numpy(), table[time_column].gather(rows).cast(pl.Float64).to_numpy()
        return self._rows[key]

    def build_tables(self) -> Tables:
        """Return the tables with the changes. A column of integers is rounded, as its sensor would do."""
        tables = dict(self._tables)
        for metric, values in self._columns.items():
            column = pl.Series(metric, values, nan_to_null=True)
            is_integer = (self._parse_column(metric) % 1 == 0).all()
            column = column.round().cast(pl.Int64) if is_integer else column.round(4)
            tables[self._file_names[metric]] = tables[self._file_names[metric]].with_columns(column)
        return tables

    def _parse_column(self, metric: str) -> pl.Series:
        return self._tables[self._file_names[metric]][metric].cast(pl.Float64)


class NodeEditor:
    """One node's readings from `start_seconds`. Every series has one value for each of `step_count` steps."""

    def __init__(
        self, editor: TableEditor, node: str, start_seconds: float, step_count: int, interval_seconds: float
    ) -> None:
        self._editor, self._node, self._start_seconds = editor, node, start_seconds
        self.step_count, self.interval_seconds = step_count, interval_seconds

    def find_metrics(self, prefix: str) -> list[str]:
        """Return the metric names that start with `prefix`."""
        return [name for name in self._editor.metric_names if name.startswith(prefix)]

    def read_gauge(self, metric: str) -> np.ndarray:
        """Return the readings of `metric`, with NaN at a step that has none."""
        rows, steps = self._find_steps(metric)
        return self._scatter_values(self._editor.get_column(metric)[rows], steps)

    def read_increments(self, metric: str) -> np.ndarray:
        """Return the increments of the counter `metric`, with 0 at a step that has no row."""
        rows, steps = self._find_steps(metric)
        increments = np.diff(self._editor.get_column(metric)[rows], prepend=np.nan)
        return np.nan_to_num(self._scatter_values(increments, steps))

    def add_to_gauge(self, metric: str, amounts: np.ndarray | float) -> None:
        """Add `amounts` to the readings of `metric`. No result is below 0."""
        rows, steps = self._find_steps(metric)
        is_inside = (steps >= 0) & (steps < self.step_count)
        amounts = np.broadcast_to(np.nan_to_num(amounts), self.step_count)[steps[is_inside]]
        column = self._editor.get_column(metric)
        column[rows[is_inside]] = np.maximum(column[rows[is_inside]] + amounts, 0)

    def add_to_counter(self, metric: str, increments: np.ndarray) -> None:
        """Add `increments` to the counter `metric`. Their sum stays in all later rows."""
        rows, steps = self._find_steps(metric)
        totals = np.concatenate([[0], np.cumsum(increments)])
        self._editor.get_column(metric)[rows] += totals[np.clip(steps + 1, 0, self.step_count)]

    def _find_steps(self, metric: str) -> tuple[np.ndarray, np.ndarray]:
        rows, times_seconds = self._editor.find_rows(metric, self._node)
        return rows, np.floor((times_seconds - self._start_seconds) / self.interval_seconds).astype(int)

    def _scatter_values(self, values: np.ndarray, steps: np.ndarray) -> np.ndarray:
        result, is_inside = np.full(self.step_count, np.nan), (steps >= 0) & (steps < self.step_count)
        result[steps[is_inside]] = values[is_inside]
        return result
