"""The rules applied to one schema: which metrics are scored, and by which rules."""

from collections import defaultdict
from collections.abc import Collection, Sequence

import numpy as np

from stream_explainer.detection.references import rules
from stream_explainer.detection.references.constants import BURST_INTERVAL_US, MAX_LATE_PEER_COLUMNS
from stream_explainer.detection.references.rules import RULES, Comparison, Rule, Statistic
from stream_explainer.telemetry.catalog.lookup import find_capacity_index
from stream_explainer.telemetry.catalog.metric_info import MetricInfo, Role

_SCORED_ROLES = {role for rule in RULES for role in rule.roles}


class ScoredMetrics:
    """The metrics of a schema that are scored. A *column* is an index into these.

    Metrics that restate another are left out, so that one fault is explained by one metric and not by its
    aliases. `indices` maps columns to the schema. Every array attribute has one entry for each column.
    """

    def __init__(self, infos: Sequence[MetricInfo], interval_us: int) -> None:
        self.indices = np.array(_select_representatives(infos), np.intp)
        self.infos = [infos[index] for index in self.indices]
        self.names = [info.name for info in self.infos]
        self.is_job_independent = self.mask_roles(rules.JOB_INDEPENDENT_ROLES)
        self.is_thermal = self.mask_roles([Role.TEMPERATURE, Role.FAN])
        self.is_fan = self.mask_roles([Role.FAN])
        self.is_memory = self.mask_roles(rules.MEMORY_ROLES)
        self.is_power = self.mask_roles([Role.POWER])
        self.needs_cluster_peak = self.mask_roles(
            {role for rule in RULES if rule.of_capacity for role in rule.roles}
        )
        self.is_load = self.mask_roles(rules.LOAD_ROLES)
        self.is_work = self.is_load & ~self.is_power
        self.counts_bursts = self.mask_roles([None]) & (interval_us >= BURST_INTERVAL_US)
        has_role = ~self.mask_roles([None])
        self.is_shared_with_late_peers = has_role & (has_role.cumsum() <= MAX_LATE_PEER_COLUMNS)
        self.defines_node_type = self.mask_roles([Role.CORE_COUNT, Role.TOTAL_MEMORY, Role.GPU_COUNT])
        self.is_io = self.mask_roles(rules.IO_ROLES)
        # -1 where a fall of the metric is a rise of the quantity that its rules describe.
        self.polarity = np.where(self.mask_roles([Role.MEMORY_AVAILABLE]), -1, 1).astype(np.float32)
        self.fixed_capacity = np.array(
            [(info.capacity or np.nan) / info.scale for info in self.infos], np.float32
        )
        self.capacity_sources = [
            (column, source, infos[source].scale / info.scale)
            for column, (index, info) in enumerate(zip(self.indices, self.infos, strict=True))
            if info.capacity_role in (Role.TOTAL_MEMORY, Role.TOTAL_GPU_MEMORY)
            and info.base_unit
            and (source := find_capacity_index(infos, index)) is not None
        ]
        """(column, schema index of its capacity, factor that converts the capacity to the column's unit)"""
        self.device_families = self._group_columns((Role.FAN, Role.TEMPERATURE), "family")
        self.gpu_families = self._group_columns((Role.GPU_BUSY,), "family")
        links = self._group_columns((Role.NETWORK_TRAFFIC,), "device", "base_unit")
        self.traffic_pairs = np.array([pair for pair in links if len(pair) == 2], np.intp).reshape(-1, 2)
        """(links, 2): the columns of the two directions of each link."""

    def __len__(self) -> int:
        return len(self.indices)

    def mask_roles(self, roles: Collection[Role | None]) -> np.ndarray:
        """Return a bool for each column: whether its metric has one of `roles`."""
        return np.array([info.role in roles for info in self.infos], bool)

    def _group_columns(self, roles: Collection[Role], *attributes: str) -> list[np.ndarray]:
        groups = defaultdict(list)
        for column, info in enumerate(self.infos):
            if info.role in roles:
                sampler = info.name.rpartition("::")[2]
                groups[sampler, *(getattr(info, name) for name in attributes)].append(column)
        return [np.array(columns) for columns in groups.values() if len(columns) > 1]


class Checks:
    """Each pair of a rule of one `statistic` and a column that it applies to, in the order of the rules.

    Every array attribute has one entry for each check, and amounts are in the metric's own unit.
    """

    def __init__(self, metrics: ScoredMetrics, statistic: Statistic) -> None:
        has_cpu_time = bool(metrics.mask_roles([Role.CPU_BUSY]).any())
        pairs = [
            (rule, column, info)
            for rule in RULES
            for column, info in enumerate(metrics.infos)
            if rule.statistic is statistic and _is_applicable(rule, info, has_cpu_time)
        ]
        self.rules = [rule for rule, _, _ in pairs]
        self.columns = np.array([column for _, column, _ in pairs], np.intp)
        self.sign = self._collect_attribute("sign", np.float32) * metrics.polarity[self.columns]
        self.contexts = self._collect_attribute("contexts", np.int64)
        self.relative = self._collect_attribute("relative", np.float32)
        self.envelope_margin = self._collect_attribute("envelope_margin", np.float32)
        self.segments = self._collect_attribute("segments", np.int64)
        self.is_harmful = self._collect_attribute("is_harmful", bool)
        self.absolute = np.array(
            [rule.absolute.get(info.base_unit, 0) / info.scale for rule, _, info in pairs], np.float32
        )
        # A fraction of the capacity stands in for an absolute effect where the unit is unknown.
        self.of_capacity = np.where(self.absolute > 0, 0, self._collect_attribute("of_capacity", np.float32))
        comparisons = self._collect_attribute("comparisons", np.int64)
        self.requiring = {kind: np.flatnonzero(comparisons & kind) for kind in Comparison}
        """The indices of the checks that require each comparison."""
        self.is_single_comparison = np.bitwise_count(comparisons) == 1
        self.rule_indices = np.array([RULES.index(rule) for rule in self.rules], np.intp)
        self.ignores_startup = metrics.is_job_independent[self.columns] | (statistic is not Statistic.LEVEL)
        self._by_column = np.argsort(self.columns, kind="stable")
        self._checked_columns, self._column_starts = np.unique(
            self.columns[self._by_column], return_index=True
        )

    def __len__(self) -> int:
        return len(self.rules)

    def reduce_to_columns(self, operation: np.ufunc, values: np.ndarray, result: np.ndarray) -> None:
        """Fold `values`, of shape (nodes, checks), into `result`, of shape (nodes, columns)."""
        if len(self):
            reduced = operation.reduceat(values[:, self._by_column], self._column_starts, axis=1)
            result[:, self._checked_columns] = operation(result[:, self._checked_columns], reduced)

    def _collect_attribute(self, attribute: str, dtype: type) -> np.ndarray:
        return np.array([getattr(rule, attribute) for rule in self.rules], dtype)


def _is_applicable(rule: Rule, info: MetricInfo, has_cpu_time: bool) -> bool:
    if info.role is Role.RUN_QUEUE and rule.sign < 0 and has_cpu_time:
        return False  # CPU time shows idleness directly; the run queue would only restate it
    has_minimum_effect = rule.relative or rule.of_capacity or info.base_unit in rule.absolute
    if Comparison.MAGNITUDE in rule.comparisons:
        has_minimum_effect = info.base_unit in rule.absolute
    return info.role in rule.roles and bool(has_minimum_effect or rule.statistic is not Statistic.LEVEL)


def _select_representatives(infos: Sequence[MetricInfo]) -> list[int]:
    """Return the indices of the metrics to score: those with no role, and each scored role's primaries."""
    by_role: dict[Role | None, list[int]] = defaultdict(list)
    for index, info in enumerate(infos):
        if info.role in _SCORED_ROLES and not info.exclusion_reason:
            by_role[info.role].append(index)
    for redundant_role in [role for role in rules.MEMORY_ROLES if role in by_role][1:]:
        del by_role[redundant_role]
    selected = []
    for role, indices in by_role.items():
        primaries = [index for index in indices if not infos[index].is_secondary]
        selected += primaries or (indices if role else [])
    return sorted(selected)
