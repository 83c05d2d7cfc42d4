"""Checks of a sample of the input: rejections, node ids, samplers, clocks and predictions."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import polars as pl

from stream_explainer.detection.predictions import HEALTHY
from stream_explainer.hostlists import NodePattern, fold_hostnames
from stream_explainer.message_formatting import format_count, format_counts, format_sorted_list
from stream_explainer.pipeline.model_router import ModelAssignment
from stream_explainer.runtime.doctor.check_results import CheckResult
from stream_explainer.runtime.doctor.feed_sampler import FeedSample
from stream_explainer.runtime.doctor.reference_checks import check_reference_input
from stream_explainer.telemetry.catalog.lookup import load_catalog
from stream_explainer.telemetry.input_config import InputConfig
from stream_explainer.telemetry.name_resolution import NodeNameResolver
from stream_explainer.telemetry.schema import Schema
from stream_explainer.time_conversion import SECOND_US

MAX_CLOCK_LEAD_US = 2 * SECOND_US
"""A clock that leads its reference by more than this is reported."""

_SIMULTANEOUS_ROWS_US = SECOND_US // 20  # rows closer than this belong to the same sampling instant
_MAX_SIMULTANEOUS_FRACTION = 0.25
_MAX_TOLERATED_REJECTION_FRACTION = 0.02
_MAX_METRIC_GROUPS = 5
_MAX_EXAMPLE_BYTES = 80
_MAX_HOST_LIST_LENGTH = 80
_CLOCK_FIX = "Synchronise the clocks of the nodes and the aggregator, as with chrony."
_FIX_BY_REJECTION_REASON = {
    "no_node": "Set component_id on each sampler, or name the node's column in input.fields.node.",
    "no_time": "Name the time's column in input.fields.time.",
    "future": f"Their times are far ahead of the aggregator's. {_CLOCK_FIX}",
    "late": "They arrived after their windows had closed. Raise time.lateness_seconds.",
    "too_large": "Raise limits.message_bytes.",
    "too_many_metrics": "Raise limits.metrics_per_row.",
    "too_many_nodes": "Raise limits.nodes.",
    "buffer_full": "Raise limits.buffer_mib.",
}
_DEFAULT_REJECTION_FIX = "Set input.format to the topic's format, or move its other producers elsewhere."


class TelemetryChecker:
    """Checks `sample` against `input_config` and the models of `assignments`, if any."""

    def __init__(
        self, sample: FeedSample, input_config: InputConfig, assignments: Sequence[ModelAssignment]
    ) -> None:
        self._sample, self._input_config, self._assignments = sample, input_config, assignments
        self._schemas = [assignment.model.schema for assignment in assignments] or sample.inferred_schemas
        self._interval_text = f"in the feed's last {sample.duration_us / SECOND_US:.0f} s"

    def check_sample(self) -> Iterator[CheckResult]:
        """Yield the results of all checks of the sample."""
        sample = self._sample
        yield from self._check_rejections()
        if sample.rows.is_empty():
            return
        nodes = sample.rows["node"].unique().to_list()
        counts = f"{format_count(len(sample.rows), 'row')} from {format_count(len(nodes), 'node')}"
        host_list = fold_hostnames(nodes, _MAX_HOST_LIST_LENGTH)
        yield CheckResult("ok", "feed", f"{counts} {self._interval_text}: {host_list}.")
        series_key = "node", "layout"
        # Exact duplicates are harmless, so they are dropped before the spacing is computed.
        rows = sample.rows.unique([*series_key, "event_time_us", "digest"]).sort("event_time_us")
        rows = rows.with_columns(spacing_us=pl.col("event_time_us").diff().over(series_key))
        root_causes = [
            *self._check_shared_ids(rows),
            *self._check_absent_samplers(rows),
            *self._check_sampling_periods(rows),
        ]
        yield from root_causes
        yield from self._check_clock_skew(rows)
        yield from self._check_node_names(nodes)
        if self._assignments:
            yield from self._check_predictions(set(nodes), has_root_cause=bool(root_causes))
        else:
            catalog = load_catalog(self._input_config.metrics)
            yield from check_reference_input(sample, catalog, has_root_cause=bool(root_causes))

    def _check_rejections(self) -> Iterator[CheckResult]:
        counters = self._sample.counters
        for topic, hint in sorted(counters.format_hints.items()):
            yield CheckResult("problem", "feed", f"No message on {topic} can be decoded.", hint)
        for reason, count in counters.rejected.most_common():
            example = self._sample.rejections.get(reason)
            # Duplicates matter only if nodes share an id, which `_check_shared_ids` reports.
            if reason == "duplicate" or (example and example.topic in counters.format_hints):
                continue
            text = f"{count:,} of {format_count(counters.messages, 'message')} were rejected ({reason})."
            if example:
                value_prefix = (example.value or b"")[:_MAX_EXAMPLE_BYTES]
                text += f" One on {example.topic} begins {repr(value_prefix)[1:]}."
            # Late and malformed messages may be isolated. The other reasons exclude a whole node or sampler.
            may_be_isolated = reason == "late" or reason not in _FIX_BY_REJECTION_REASON
            is_tolerated = may_be_isolated and count < _MAX_TOLERATED_REJECTION_FRACTION * counters.messages
            fix = _FIX_BY_REJECTION_REASON.get(reason, _DEFAULT_REJECTION_FIX)
            yield CheckResult("note" if is_tolerated else "problem", "feed", text, fix)

    def _check_shared_ids(self, rows: pl.DataFrame) -> Iterator[CheckResult]:
        """Nodes sample at the same instants, so a shared id shows as differing, nearly simultaneous rows."""
        is_simultaneous = pl.col("spacing_us") < _SIMULTANEOUS_ROWS_US
        fractions = rows.group_by("node").agg(fraction=is_simultaneous.mean())
        shared_names = set(fractions.filter(pl.col("fraction") > _MAX_SIMULTANEOUS_FRACTION)["node"])
        fix = "Give each node its own id, with component_id=N on the `config` line of each of its samplers."
        unset_id_name = NodeNameResolver(self._input_config)([0])[0]
        if unset_id_name in shared_names or fractions["node"].to_list() == [unset_id_name]:
            text = "Nodes send component id 0, which LDMS uses when none is set, so they all look like one."
            yield CheckResult("problem", "nodes", text, fix)
        if shared_names := shared_names - {unset_id_name}:
            text = f"More than one machine sends as {fold_hostnames(shared_names)}, so their rows are mixed."
            yield CheckResult("problem", "nodes", text, fix)

    def _check_absent_samplers(self, rows: pl.DataFrame) -> Iterator[CheckResult]:
        if self._sample.duration_us < 2 * max((schema.max_period_us for schema in self._schemas), default=0):
            return
        # If a pattern has several models, the node's hardware selects one. Require their common samplers.
        samplers_by_pattern: dict[str, set[str]] = {}
        for assignment in self._assignments:
            samplers = set(assignment.model.schema.samplers)
            samplers_by_pattern[assignment.nodes] = (
                samplers_by_pattern.get(assignment.nodes, samplers) & samplers
            )
        patterns = [(NodePattern(pattern), samplers) for pattern, samplers in samplers_by_pattern.items()]
        nodes_by_absent_sampler: defaultdict[str, list[str]] = defaultdict(list)
        for node, sent_samplers in rows.group_by("node").agg(pl.col("sampler").unique()).iter_rows():
            required_samplers = next((samplers for pattern, samplers in patterns if node in pattern), set())
            for sampler in required_samplers - set(sent_samplers):
                nodes_by_absent_sampler[sampler].append(node)
        for sampler, nodes in sorted(nodes_by_absent_sampler.items()):
            yield CheckResult(
                "problem",
                "samplers",
                f"The model needs {sampler}, but {fold_hostnames(nodes)} sent none {self._interval_text}.",
                f"Start the {sampler} sampler there and have the aggregator store it, or train without it.",
            )

    def _check_sampling_periods(self, rows: pl.DataFrame) -> Iterator[CheckResult]:
        spaced_rows = rows.filter(pl.col("spacing_us") >= _SIMULTANEOUS_ROWS_US)
        medians = spaced_rows.group_by("sampler", "node").agg(pl.col("spacing_us").median())
        for (sampler,), node_medians in medians.sort("sampler").group_by("sampler", maintain_order=True):
            schemas = [schema for schema in self._schemas if sampler in schema.samplers]
            period_us = max(
                (schema.interval_us * schema.periods.get(sampler, 1) for schema in schemas), default=0
            )
            if period_us and len(slow_nodes := node_medians.filter(pl.col("spacing_us") > 1.5 * period_us)):
                min_spacing_seconds = slow_nodes["spacing_us"].to_numpy().min() / SECOND_US
                origin = "the model was trained on" if self._assignments else "its schema has"
                alternative = ", or train again" if self._assignments else ""
                yield CheckResult(
                    "problem",
                    "samplers",
                    f"{sampler} arrives every {min_spacing_seconds:.3g} s or less often from "
                    f"{fold_hostnames(slow_nodes['node'])}, but {origin} a period of "
                    f"{period_us / SECOND_US:g} s.",
                    f"Set interval={period_us} on the sampler and the aggregator's updater{alternative}.",
                )

    def _check_clock_skew(self, rows: pl.DataFrame) -> Iterator[CheckResult]:
        # A high quantile selects the rows with the least transport delay, which best estimate the skew.
        skew_us = (pl.col("event_time_us") - pl.col("timestamp_us")).quantile(0.95)
        skews = rows.group_by("node").agg(skew_us=skew_us)
        lateness_us = max(map(self._input_config.time.compute_lateness_us, self._schemas or [Schema(())]))
        for is_skewed, direction, fix in (
            (pl.col("skew_us") > MAX_CLOCK_LEAD_US, "ahead of", _CLOCK_FIX),
            (
                pl.col("skew_us") < -lateness_us,
                "behind",
                f"{_CLOCK_FIX} If they agree, the aggregator is slow.",
            ),
        ):
            if len(skewed_nodes := skews.filter(is_skewed)):
                max_skew_seconds = abs(skewed_nodes["skew_us"].to_numpy()).max() / SECOND_US
                text = (
                    f"Rows from {fold_hostnames(skewed_nodes['node'])} are dated up to "
                    f"{max_skew_seconds:,.0f} s {direction} their records."
                )
                yield CheckResult("problem", "clocks", text, fix)

    def _check_node_names(self, nodes: Sequence[str]) -> Iterator[CheckResult]:
        mapped_hosts = set(self._input_config.node_names.values())
        if unnamed_nodes := [node for node in nodes if node.isdecimal() and node not in mapped_hosts]:
            id_list = fold_hostnames(unnamed_nodes, _MAX_HOST_LIST_LENGTH)
            yield CheckResult(
                "note",
                "nodes",
                f"Alerts will name {format_count(len(unnamed_nodes), 'node')} by component id: {id_list}.",
                "Set nodes.template, or set nodes.map to the file that this writes:",
                ("stream-explainer doctor --node-map STORE_CSV_FILE > nodes.csv",),
            )

    def _check_predictions(self, nodes: set[str], has_root_cause: bool) -> Iterator[CheckResult]:
        """With `has_root_cause`, omit missing metrics and windows, since an earlier result explains them."""
        sample = self._sample
        if unrouted_nodes := sample.unrouted_nodes - sample.labels.keys():
            fix = "Add a model for them to the `model` list, or train on data that includes their type."
            yield CheckResult("problem", "model", f"No model matches {fold_hostnames(unrouted_nodes)}.", fix)
        if not sample.is_complete:
            text = "The message limit truncated the sample, so the model was not checked on it."
            yield CheckResult("note", "model", text, "Raise --messages.")
            return
        if not has_root_cause:
            yield from self._check_missing_metrics()
            if unclassified_nodes := nodes - unrouted_nodes - sample.labels.keys():
                fix = "If they have only just started, try again. Otherwise look for gaps in their rows."
                host_list = fold_hostnames(unclassified_nodes)
                text = f"No complete window came from {host_list} {self._interval_text}."
                yield CheckResult("note" if sample.labels else "problem", "model", text, fix)
        label_counts = Counter(filter(None, sample.labels.values()))
        if label_counts[HEALTHY] < label_counts.total() / 2:
            text = f"The model classifies most nodes as anomalous: {format_counts(label_counts)}."
            fix = "Unless they really are faulty, train on this cluster's recent history."
            yield CheckResult("note", "model", text, fix)
        elif label_counts:
            yield CheckResult("ok", "model", f"Latest predictions: {format_counts(label_counts)}.")

    def _check_missing_metrics(self) -> Iterator[CheckResult]:
        nodes_by_missing_metrics: defaultdict[frozenset[str], list[str]] = defaultdict(list)
        for node, metrics in self._sample.missing_metrics.items():
            if metrics:
                nodes_by_missing_metrics[frozenset(metrics)].append(node)
        groups = sorted(nodes_by_missing_metrics.items(), key=lambda group: -len(group[1]))
        for missing_metrics, nodes in groups[:_MAX_METRIC_GROUPS]:
            metric_list = format_sorted_list(missing_metrics)
            yield CheckResult(
                "problem",
                "model",
                f"The model needs {metric_list}, which {fold_hostnames(nodes)} did not send.",
                "If a kernel or a device's name has changed, train again on recent data.",
            )
