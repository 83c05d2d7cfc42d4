"""Checks of what live references get from a sample of the input: schemas, roles, windows and job ids."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import polars as pl

from stream_explainer.hostlists import fold_hostnames
from stream_explainer.jobs.job_codes import get_member_jobs, has_job, is_job_known
from stream_explainer.message_formatting import format_count, format_sorted_list
from stream_explainer.runtime.doctor.check_results import CheckResult
from stream_explainer.runtime.doctor.feed_sampler import FeedSample
from stream_explainer.telemetry.catalog.lookup import MetricCatalog
from stream_explainer.telemetry.schema import Schema
from stream_explainer.telemetry.schema_discovery.discovery import COLUMN_LIMIT_REASON, SINGLE_READING_REASON
from stream_explainer.time_conversion import SECOND_US

_FIX_BY_EXCLUSION_REASON = {
    COLUMN_LIMIT_REASON: "Raise limits.metrics_per_row, or list unneeded metrics in metrics.exclude.",
    SINGLE_READING_REASON: "The daemon adds them once a node sends two readings within 30 minutes.",
}


def check_reference_input(
    sample: FeedSample, catalog: MetricCatalog, has_root_cause: bool
) -> Iterator[CheckResult]:
    """Report on `sample`, which has rows. With `has_root_cause`, omit the nodes that have no window."""
    for schema in sample.inferred_schemas:
        yield from _check_schema(schema, catalog)
    yield from _check_exclusions(sample.excluded_metrics)
    yield _check_job_ids(sample.rows)
    if not sample.is_complete:
        text = "The message limit truncated the sample, so windows were not checked."
        yield CheckResult("note", "schema", text, "Raise --messages.")
    elif not sample.inferred_schemas:
        fix = "If the feed has only just started, try again. Otherwise check metrics.exclude."
        yield CheckResult("problem", "schema", "No metric can be scored.", fix)
    elif not has_root_cause and (nodes := set(sample.rows["node"]) - sample.nodes_with_windows):
        text = f"No complete window came from {fold_hostnames(nodes)}."
        fix = "If they have only just started, try again. Otherwise look for gaps in their rows."
        yield CheckResult("note" if sample.nodes_with_windows else "problem", "schema", text, fix)


def _check_schema(schema: Schema, catalog: MetricCatalog) -> Iterator[CheckResult]:
    names_without_role = [
        metric.name for metric in schema.metrics if not catalog.describe_metric(metric.name, metric.kind).role
    ]
    role_count, step_seconds = len(schema.metrics) - len(names_without_role), schema.interval_us / SECOND_US
    samplers = ", ".join(
        f"{name} (every {schema.periods[name] * step_seconds:g} s)" if name in schema.periods else name
        for name in schema.samplers
    )
    yield CheckResult(
        "ok",
        "schema",
        f"Inferred {format_count(len(schema.metrics), 'metric')} every {step_seconds:g} s, in windows of "
        f"{schema.length * step_seconds:g} s, from {samplers}. Metrics with a role: {role_count:,}.",
    )
    if role_count < len(names_without_role):
        text = (
            "Most metrics have no role in the catalog, so the rules for a role do not apply to them: "
            f"{format_sorted_list(names_without_role)}."
        )
        yield CheckResult("note", "schema", text, "Give the important ones a role in metrics.definitions.")


def _check_exclusions(reason_by_metric: Mapping[str, str]) -> Iterator[CheckResult]:
    metrics_by_reason = defaultdict[str, list[str]](list)
    for name, reason in reason_by_metric.items():
        metrics_by_reason[reason].append(name)
    for reason, names in sorted(metrics_by_reason.items()):
        text = f"Excluded {format_count(len(names), 'metric')} ({reason}): {format_sorted_list(names)}."
        fix = _FIX_BY_EXCLUSION_REASON.get(reason, "")
        yield CheckResult("note" if fix else "ok", "schema", text, fix)


def _check_job_ids(rows: pl.DataFrame) -> CheckResult:
    pairs = rows.select("node", "job").unique().rows()
    if nodes_in_jobs := {node for node, code in pairs if has_job(code)}:
        jobs = {job for _, code in pairs for job in get_member_jobs(code)}
        text = (
            f"The rows carry job ids: {format_count(len(jobs), 'job')} on {len(nodes_in_jobs):,} of "
            f"{format_count(rows['node'].n_unique(), 'node')}."
        )
        return CheckResult("ok", "jobs", text)
    consequence = "so no node is compared with the other nodes of its job."
    if any(is_job_known(code) for _, code in pairs):
        fix = "If jobs are running, load LDMS's jobinfo or slurm sampler, and set job_set on the others."
        return CheckResult("note", "jobs", f"No row has a job id other than 0, {consequence}", fix)
    fix = "Add a job id to the rows, or name its column in input.fields.job."
    return CheckResult("note", "jobs", f"No row has a job id, {consequence}", fix)
