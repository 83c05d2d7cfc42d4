"""The labelled data sets, and their files as tables."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from benchmarks.quality_scoring import DATA_DIRECTORY

type Tables = Mapping[str, pl.DataFrame]
"""The telemetry files of a data set by file name, with every column as text."""


@dataclass(frozen=True)
class LabelledSet:
    """One directory to replay. Paths are relative to `DATA_DIRECTORY`."""

    path: str
    cluster: str
    history_path: str | None = None  # healthy data that the baselines are fitted on

    @property
    def name(self) -> str:
        """The name in reports and on the command line."""
        return self.path.removeprefix("clusters/")

    @property
    def directory(self) -> Path:
        """The absolute path."""
        return DATA_DIRECTORY / self.path

    @property
    def labels_path(self) -> Path | None:
        """The labels file, or None if the data set has none."""
        path = self.directory / "labels.csv"
        return path if path.exists() else None


LABELLED_SETS = {
    data_set.name: data_set
    for data_set in (
        LabelledSet("clusters/nocona/test", "nocona", "clusters/nocona/history"),
        LabelledSet("clusters/nocona/history", "nocona"),
        LabelledSet("clusters/quanah/test", "quanah", "clusters/quanah/history"),
        LabelledSet("clusters/quanah/history", "quanah"),
        LabelledSet("lab/test", "lab", "lab/history"),
        LabelledSet("lab/history", "lab"),
        LabelledSet("clusters/eclipse/job1", "eclipse"),
        LabelledSet("clusters/eclipse/job2", "eclipse", "clusters/eclipse/job1"),
        LabelledSet("clusters/eclipse/job3", "eclipse", "clusters/eclipse/job1"),
        LabelledSet("clusters/emmy", "emmy"),
        LabelledSet("clusters/spark/history", "spark"),
        LabelledSet("clusters/spark/test", "spark", "clusters/spark/history"),
        LabelledSet("clusters/cooling", "quanah"),
        LabelledSet("busy-node", "busy-node"),
    )
}


def read_tables(directory: Path) -> Tables:
    """Read the compressed CSV files under `directory`."""
    paths = sorted(directory.rglob("*.gz"))
    return {path.stem: pl.read_csv(path, infer_schema=False, truncate_ragged_lines=True) for path in paths}


def get_key_columns(table: pl.DataFrame) -> tuple[str, str]:
    """Return the names of the time column and the node column of an LDMS table or a plain one."""
    return ("#Time", "component_id") if "#Time" in table.columns else ("time", "node")
