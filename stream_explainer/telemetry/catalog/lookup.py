"""Metric descriptions from the built-in rules and a site's `metrics` section."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import msgspec
import numpy as np

from stream_explainer.telemetry.batch import Rows
from stream_explainer.telemetry.catalog.config import MetricsConfig, matches_metric
from stream_explainer.telemetry.catalog.metric_info import CAPACITY_ROLES, MetricInfo
from stream_explainer.telemetry.catalog.rules import CatalogRule, RuleMatch, load_rules
from stream_explainer.telemetry.catalog.units import Unit
from stream_explainer.telemetry.name_resolution import get_core_family
from stream_explainer.telemetry.schema import MetricKind

_CACHED_METRICS = 65_536
_CACHED_LAYOUTS = 16_384
_SUMMARY_SUFFIX = re.compile(r"\.(max|min)(?=::)")
_RATE_MARKER = re.compile(r"[._]rate(?=$|_)")  # LDMS's rate of a counter; Avro turns its "." into "_"
_COUNTER_SUFFIX = re.compile(r"_(total|seconds_(sum|count))$")  # Prometheus's naming convention
_DEVICE_INDEX = re.compile(r"\d+|(?<=\b[svh]d)[a-z]{1,2}\b")  # eth0, sdb


class MetricCatalog:
    """Describes metrics by their names. Obtain an instance from `load_catalog`."""

    def __init__(self, config: MetricsConfig) -> None:
        self._config = config
        self._rules = load_rules()
        self._get_info = lru_cache(_CACHED_METRICS)(self._build_info)
        self._get_markers = lru_cache(_CACHED_LAYOUTS)(self._collect_markers)

    @property
    def topic_pattern(self) -> str:
        """A regular expression for the whole name of a known sampler's topic, with any LDMS schema hash."""
        samplers = [*self._rules.samplers, *map(re.escape, self._config.samplers)]
        return f"(?:{'|'.join(samplers)})(?:_[0-9a-f]{{7}})?"

    def describe_metric(self, name: str, kind: MetricKind | None = None) -> MetricInfo:
        """Describe the metric or per-core summary `name`. `kind` is its kind in the schema, if it has one."""
        return self._get_info(name, kind)

    def get_configured_kind(self, name: str) -> MetricKind | None:
        """Return the schema kind that `metrics.definitions` gives to the metric `name`, if any."""
        kind = self._find_definition(name).get("kind")
        return None if kind is None else "counter" if kind == "counter" else "gauge"

    def mask_sentinel_values(self, rows: Rows) -> Rows:
        """Return `rows` with NaN in place of each "no value" marker. The argument is not modified."""
        if (markers := self._get_markers(rows.columns)) is None:
            return rows
        columns, lowest, highest = markers
        readings = rows.values[:, columns]
        row_indices, marker_indices = np.nonzero((readings >= lowest) & (readings <= highest))
        if not len(row_indices):
            return rows
        values = rows.values.copy()
        values[row_indices, columns[marker_indices]] = np.nan
        return replace(rows, values=values)

    def _collect_markers(self, columns: tuple[str, ...]) -> tuple[np.ndarray, ...] | None:
        markers = [
            (index, lowest, highest)
            for index, name in enumerate(columns)
            if name
            for lowest, highest in self.describe_metric(name).no_value_ranges
        ]
        return tuple(map(np.array, zip(*markers, strict=True))) if markers else None

    def _build_info(self, metric: str, schema_kind: MetricKind | None) -> MetricInfo:
        # A per-core summary has the description of the first core.
        first_core = _SUMMARY_SUFFIX.sub("0", metric)
        is_per_core = get_core_family(first_core) is not None
        column = first_core if is_per_core else metric
        labelled_name, _, sampler = column.rpartition("::") if "::" in column else (column, "", "")
        name, _, label = labelled_name.partition("#")

        (rule, device_span), subject = self._match_rule(name, label, sampler)
        rule = msgspec.structs.replace(
            rule, **(self._find_definition(metric) or self._find_definition(column))
        )
        symbol = self._rules.find_stated_unit(subject, rule.role) if rule.unit is None else rule.unit
        kind = rule.kind or (
            "gauge" if "/" in symbol else "counter" if _COUNTER_SUFFIX.search(name) else None
        )
        is_counter = (schema_kind or kind) == "counter"
        unit = _build_window_unit(symbol, is_counter)
        base_unit, scale = _build_window_unit(symbol or rule.assumed_unit, is_counter).get_conversion()
        capacity = 1.0 if base_unit == "fraction" or (is_per_core and base_unit == "cores") else None
        capacity = rule.capacity * scale if rule.capacity else capacity

        device, family = "", metric
        if column == metric:
            if device_span is None and rule.numbered_devices and not label:
                digits = [match.start() for match in re.finditer(r"\d", name)]
                device_span = (digits[0], digits[-1] + 1) if digits else None
            if span := (len(name) + 1, len(labelled_name)) if label else device_span:
                device = metric[span[0] : span[1]]
                family = metric[: span[0]] + _DEVICE_INDEX.sub("*", device) + metric[span[1] :]

        return MetricInfo(
            name=metric,
            kind=kind,
            role=rule.role,
            unit=replace(unit, base="") if unit.base == "count" else unit,
            base_unit=base_unit,
            scale=scale,
            is_unit_assumed=symbol.startswith("pages") or bool(rule.assumed_unit and not symbol),
            capacity=capacity,
            capacity_role=CAPACITY_ROLES.get(rule.role) if rule.role and not capacity else None,
            device=device,
            family=family,
            is_secondary=rule.secondary or is_per_core,
            harmful_bits=-1 if rule.harmful_bits is None else rule.harmful_bits,
            benign_codes=(0, *(rule.benign_codes or ())),
            no_value_ranges=tuple(
                marker if isinstance(marker, tuple) else (marker, marker) for marker in rule.no_value or ()
            ),
            exclusion_reason=self._find_exclusion_reason(metric, rule),
        )

    def _match_rule(self, name: str, label: str, sampler: str) -> tuple[RuleMatch, str]:
        """Return the rule for `name#label::sampler`, and the part of that name which states the quantity."""
        rules = self._rules
        counter_name, is_rate = _RATE_MARKER.subn("", name, count=1)
        match = rules.match_source_rule(counter_name, label, sampler) if is_rate else None
        if match and not match.rule.exclude and (match.rule.kind == "counter" or ".rate" in name):
            symbol = match.rule.unit or rules.find_stated_unit(counter_name, match.rule.role) or "count"
            # LDMS writes -1 for a rate that it cannot compute.
            changes = {"kind": "gauge", "unit": f"{symbol.removesuffix('/s')}/s", "no_value": (-1.0,)}
            return RuleMatch(msgspec.structs.replace(match.rule, secondary=True, **changes)), name
        # ClusterCockpit names the quantity in the measurement, and Telegraf's ipmi_sensor in a tag.
        for subject in (sampler, label) if name == "value" else (name,):
            match = rules.match_source_rule(subject, label, sampler) or rules.match_plain_rule(subject)
            if match:
                break
        rule, device_span = match or RuleMatch(CatalogRule())
        if is_rate and rule.kind is None:
            rule = msgspec.structs.replace(rule, kind="gauge")
        return RuleMatch(rule, device_span if subject == name else None), subject

    def _find_definition(self, metric: str) -> dict[str, object]:
        """Return the fields that are set in the first site definition that matches `metric`."""
        for pattern, definition in self._config.definitions.items():
            if matches_metric(pattern, metric):
                fields = msgspec.structs.asdict(definition)
                return {key: value for key, value in fields.items() if value is not None}
        return {}

    def _find_exclusion_reason(self, metric: str, rule: CatalogRule) -> str | None:
        if any(matches_metric(pattern, metric) for pattern in self._config.exclude):
            return "listed in metrics.exclude"
        return (
            None if any(matches_metric(pattern, metric) for pattern in self._config.include) else rule.exclude
        )


def load_catalog(config: MetricsConfig | None = None) -> MetricCatalog:
    """Return the built-in catalog extended by `config`. Equal configs share one instance and its caches."""
    return _load_encoded_catalog(msgspec.msgpack.encode(config or MetricsConfig()))


@lru_cache(8)
def _load_encoded_catalog(encoded_config: bytes) -> MetricCatalog:
    return MetricCatalog(msgspec.msgpack.decode(encoded_config, type=MetricsConfig))


def get_metric_unit(metric: str, kind: MetricKind, catalog: MetricCatalog | None = None) -> Unit:
    """Return the unit of a metric's values in a window, where a counter has become a rate.

    >>> str(get_metric_unit("rx_bytes#lo::procnetdev2", "counter"))
    'B/s'
    """
    return (catalog or load_catalog()).describe_metric(metric, kind).unit


def find_capacity_index(infos: Sequence[MetricInfo], index: int) -> int | None:
    """Return the index in `infos` of the metric that is the upper bound of `infos[index]`, if there is one.

    The bound has the same device and a comparable unit. One from the same sampler is preferred.
    """
    info = infos[index]
    sampler = info.name.rpartition("::")[2]
    base_unit = "cores" if info.base_unit == "tasks" else info.base_unit

    def is_from_other_sampler(other_index: int) -> bool:
        return infos[other_index].name.rpartition("::")[2] != sampler

    candidates = [
        other_index
        for other_index, other in enumerate(infos)
        if info.capacity_role is not None
        and (other.role, other.base_unit) == (info.capacity_role, base_unit)
        and other.device == ("" if base_unit == "cores" else info.device)
        # Two unknown units are taken to be equal only within one sampler.
        and (base_unit or not is_from_other_sampler(other_index))
    ]
    return min(candidates, key=is_from_other_sampler, default=None)


def _build_window_unit(symbol: str, is_counter: bool) -> Unit:
    unit = Unit.parse_symbol(symbol)
    return Unit(unit.base, unit.per_second or is_counter)
