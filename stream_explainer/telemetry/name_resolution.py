"""The names of samplers, metrics and nodes. A metric's full name is `name#device::sampler`."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

import numpy as np

from stream_explainer.telemetry.input_config import InputConfig

_SOURCE_SUFFIXES = re.compile(
    r"(_[0-9a-f]{7})?(\.HEADER)?(\.\d+)?(\.(csv|tsv|txt|parquet|pq))?(\.gz)?$", re.IGNORECASE
)
_PER_CORE_METRIC = re.compile(r"(per_core_\D+)\d+(::.*)|(.+[#.]cpu)\d+(::.*)")
_PUNCTUATION = re.compile(r"[^A-Za-z0-9-]")


def parse_sampler_name(topic_or_file: str) -> str:
    """Return `topic_or_file` without LDMS's schema hash, a rollover time or a file extension.

    >>> [parse_sampler_name(name) for name in ("vmstat_36fb676", "meminfo.1700000000.gz", "procnetdev2.csv")]
    ['vmstat', 'meminfo', 'procnetdev2']
    """
    return _SOURCE_SUFFIXES.sub("", topic_or_file, count=1)


def strip_sampler(metric: str) -> str:
    """Return the name `metric` without its `::sampler` suffix."""
    return metric.rpartition("::")[0] or metric


def build_metric_name(name: str, device_suffix: str, sampler: str) -> str:
    """Join `name`, `device_suffix` (with its `#`, or empty) and `sampler`, unless `name` has a sampler.

    >>> build_metric_name("rx", "#lo", "net"), build_metric_name("rx::procnetdev", "#lo", "net")
    ('rx#lo::net', 'rx#lo::procnetdev')
    """
    base_name, _, explicit_sampler = name.rpartition("::")
    if base_name:
        name, sampler = base_name, explicit_sampler
    return f"{name}{device_suffix}::{sampler}"


def rename_columns(columns: Sequence[str], renames: Mapping[str, str]) -> tuple[str, ...]:
    """Apply `renames`, the config's `rename` section. A column whose new name is already in use gets "".

    >>> rename_columns(["free::mem", "rx#ens3::net", ""], {"free": "MemFree", "*#ens3::net": "*#eth0::net"})
    ('MemFree::mem', 'rx#eth0::net', '')
    """

    def rename_column(column: str) -> str:
        for old_name, new_name in renames.items():
            prefix, wildcard, suffix = map(re.escape, old_name.partition("*"))
            pattern = f"{prefix}({wildcard and '.*'}){suffix}"
            compared_name = column if "::" in old_name else strip_sampler(column)
            if column and (match := re.fullmatch(pattern, compared_name)):
                name = new_name.replace("*", match[1]) if wildcard else new_name
                return build_metric_name(name, "", column.rpartition("::")[2])
        return column

    names = [rename_column(column) for column in columns]
    used_names = {name for name, column in zip(names, columns, strict=True) if name == column}
    for index, column in enumerate(columns):
        if names[index] != column and names[index] in used_names:
            names[index] = ""
        used_names.add(names[index])
    return tuple(names)


class MetricMatcher:
    """Finds `metrics` among column names, ignoring letter case and Avro's `_` for punctuation.

    >>> MetricMatcher(["a(b)::s", "c_d::s", "e::s"]).match_columns(["c.d::s", "a_b_::s", "e::other"])
    {0: 'c_d::s', 1: 'a(b)::s'}
    """

    def __init__(self, metrics: Iterable[str]) -> None:
        self._metrics = set(metrics)
        self._samplers = {metric.lower().rpartition("::")[2] for metric in self._metrics}
        self._metrics_by_normalized_name: defaultdict[str, list[str]] = defaultdict(list)
        for metric in self._metrics:
            self._metrics_by_normalized_name[_PUNCTUATION.sub("_", strip_sampler(metric).lower())].append(
                metric
            )

    def match_columns(self, columns: Sequence[str], any_sampler: bool = False) -> dict[int, str]:
        """Return the metric of each of `columns` that has one, by column index.

        An exact name takes precedence, and an ambiguous name matches nothing. With `any_sampler`, a column
        of a sampler that no metric has is matched without its sampler.
        """
        exact = {index: column for index, column in enumerate(columns) if column in self._metrics}
        matched_metrics = set(exact.values())
        inexact = {
            index: metric
            for index, column in enumerate(columns)
            if column and index not in exact
            if (metric := self._find_inexact_match(column, any_sampler)) and metric not in matched_metrics
        }
        match_counts = Counter(inexact.values())
        return exact | {index: metric for index, metric in inexact.items() if match_counts[metric] == 1}

    def _find_inexact_match(self, column: str, any_sampler: bool) -> str | None:
        name, _, sampler = column.lower().rpartition("::")
        ignores_sampler = any_sampler and sampler not in self._samplers
        candidates = [
            metric
            for metric in self._metrics_by_normalized_name.get(_PUNCTUATION.sub("_", name), ())
            if (ignores_sampler or metric.lower().endswith(f"::{sampler}"))
            and all(
                left == right or "_" in (left, right)
                for left, right in zip(name, metric.lower(), strict=False)
            )
        ]
        same_spelling = [metric for metric in candidates if strip_sampler(metric) == strip_sampler(column)]
        candidates = same_spelling or candidates
        return candidates[0] if len(candidates) == 1 else None


def get_core_family(metric: str) -> str | None:
    """Return the name `metric` without its core number, or None if it is not a per-core metric.

    >>> get_core_family("per_core_user12::procstat"), get_core_family("idle#cpu3::procstat2")
    ('per_core_user::procstat', 'idle#cpu::procstat2')
    """
    match = _PER_CORE_METRIC.fullmatch(metric)
    return "".join(filter(None, match.groups())) if match else None


class NodeNameResolver:
    """Maps LDMS component ids to node names, by the node map of `input_config` or else its template."""

    def __init__(self, input_config: InputConfig) -> None:
        @lru_cache(maxsize=4 * input_config.limits.nodes)
        def resolve_name(component_id: int) -> str:
            if component_id < 0:
                return ""
            mapped_name = input_config.node_names.get(component_id)
            return mapped_name or input_config.node_template.format(component_id=component_id)

        self._resolve_name = resolve_name

    def __call__(self, component_ids: list[int]) -> np.ndarray:
        """Return an object array with the name of each of `component_ids`. A negative id gives ""."""
        return np.fromiter(map(self._resolve_name, component_ids), object, len(component_ids))
