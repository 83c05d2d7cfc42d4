"""Training of one model per node type, from a single pass over a cluster's history."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from stream_explainer.detection.detector import FalsePositiveBudget
from stream_explainer.detection.model import Model
from stream_explainer.detection.registry import get_detector_class
from stream_explainer.errors import UserError
from stream_explainer.telemetry.batch import Batch, PipelineCounters, Rows
from stream_explainer.telemetry.input_config import InputConfig
from stream_explainer.telemetry.node_types import (
    NodeAttributes,
    NodeInventory,
    NodeType,
    find_closest_type,
    group_nodes_by_type,
)
from stream_explainer.telemetry.schema import Schema
from stream_explainer.training.feedback.store import FeedbackRecord, read_feedback_file
from stream_explainer.training.history.read_plan import ALL_TIME
from stream_explainer.training.history.row_sampler import RowSampler
from stream_explainer.training.history.schema_probe import decode_rows_in_ranges
from stream_explainer.training.labels import Labels, LabelSpan, find_unmatched_spans
from stream_explainer.training.report import TrainingReport
from stream_explainer.training.train import train_model

_MAX_NODE_TYPES = 32


@dataclass(frozen=True)
class TrainingAnnotations:
    """The labels files and the feedback records that apply to a history."""

    labels: Labels = field(default_factory=Labels)
    feedback_records: dict[Path, FeedbackRecord] = field(default_factory=dict)

    @staticmethod
    def read_feedback(labels: Labels, feedback_paths: Iterable[Path]) -> TrainingAnnotations:
        """Return `labels` together with the records of the feedback files at `feedback_paths`."""
        return TrainingAnnotations(labels, {path: read_feedback_file(path)[0] for path in feedback_paths})

    @property
    def merged_labels(self) -> Labels:
        """The spans of the labels files and of the feedback records."""
        return Labels([*self.labels.spans, *(record.span for record in self.feedback_records.values())])


@dataclass
class NodeTypeTraining:
    """The nodes of one type and their training result: `model` and `report`, or else `error_message`."""

    attributes: NodeAttributes
    nodes: list[str]
    feedback_records: list[FeedbackRecord] = field(default_factory=list)
    model: Model | None = None
    report: TrainingReport | None = None
    error_message: str = ""


@dataclass(frozen=True)
class ClusterTrainingResult:
    """The result for each node type, largest first, and the inputs that were not used."""

    node_types: list[NodeTypeTraining]
    sampled_fraction: float  # of the rows read
    untyped_nodes: list[str]  # nodes whose rows lack the metrics that determine a type
    unmatched_spans: list[LabelSpan]  # labelled spans outside the data
    unused_feedback_paths: list[Path]  # feedback on a node type that is not in the history

    @property
    def models(self) -> list[Model]:
        """The models of the node types that were trained successfully."""
        return [node_type.model for node_type in self.node_types if node_type.model]


def train_cluster(
    blocks: Iterable[Rows],
    schema: Schema,
    annotations: TrainingAnnotations,
    detector: str | None,
    input_config: InputConfig,
    budget: FalsePositiveBudget,
    on_stage: Callable[[str], None] = lambda stage: None,
) -> ClusterTrainingResult:
    """Train a model for each node type in a history. Raise `UserError` if no type can be trained.

    Parameters
    ----------
    blocks
        The history's decoded rows, in any order. They are read once.
    schema
        An approximate schema, which sets the sampling interval and the sample's size.
    annotations
        The labels and feedback.
    detector
        A detector's name, or None to choose by each type's labels.
    input_config
        The time, window and limit settings.
    budget
        The cluster's budget of false incidents. It is divided in proportion to the types' node counts.
    on_stage
        Called with the name of each stage when it starts.
    """
    sampler = _sample_rows(blocks, schema, annotations.merged_labels, input_config.limits.nodes)
    node_attributes = sampler.inventory.get_all_attributes()
    if not node_attributes:
        raise UserError("No usable row lies in that time range. Check --from and --to.")
    unmatched_spans = find_unmatched_spans(annotations.labels, sampler.node_time_ranges)
    node_types = [NodeTypeTraining(*group) for group in group_nodes_by_type(node_attributes)]
    # Counted before the feedback rows are added, so that each report counts only its type's history.
    row_counts = [sampler.count_added_rows(node_type.nodes) for node_type in node_types]
    sampled_fraction = sampler.retained_row_count / sampler.count_added_rows(node_attributes)
    unused_paths = [
        path
        for path in annotations.feedback_records
        if not _add_feedback(path, node_types, sampler, input_config)
    ]
    sampler.flush_buffers()

    for number, (node_type, row_count) in enumerate(zip(node_types, row_counts, strict=True), 1):
        type_budget = _divide_budget(budget, len(node_type.nodes), len(node_attributes))
        prefix = f"Node type {number} of {len(node_types)}: " if len(node_types) > 1 else ""
        try:
            if number > _MAX_NODE_TYPES:
                raise UserError(
                    f"Only the {_MAX_NODE_TYPES} largest types get a model. Train the others separately."
                )
            node_type.model, report = _train_node_type(
                node_type,
                sampler,
                annotations,
                detector,
                input_config,
                type_budget,
                _add_prefix(on_stage, prefix),
            )
            counters = PipelineCounters(row_count, _count_rejections(report, node_type))
            node_type.report = replace(report, node_count=len(node_type.nodes), counters=counters)
        except UserError as error:
            if number == len(node_types) and not any(other.model for other in node_types):
                raise UserError(node_types[0].error_message or str(error)) from error
            node_type.error_message = str(error)
    typed_nodes = {node for node_type in node_types for node in node_type.nodes}
    untyped_nodes = sorted(node_attributes.keys() - typed_nodes)
    return ClusterTrainingResult(node_types, sampled_fraction, untyped_nodes, unmatched_spans, unused_paths)


def _sample_rows(blocks: Iterable[Rows], schema: Schema, labels: Labels, max_nodes: int) -> RowSampler:
    sampler = RowSampler(schema, labels)
    for rows in blocks:
        sampler.add_rows(rows)
        if len(sampler.inventory) > max_nodes:
            raise UserError(f"The history has over {max_nodes:,} nodes. Raise limits.nodes.")
    sampler.flush_buffers()
    return sampler


def _divide_budget(
    budget: FalsePositiveBudget, type_node_count: int, history_node_count: int
) -> FalsePositiveBudget:
    fraction = type_node_count / history_node_count
    node_count = max(1, round((budget.nodes or history_node_count) * fraction))
    return FalsePositiveBudget(budget.incidents_per_day * fraction, node_count)


def _add_prefix(on_stage: Callable[[str], None], prefix: str) -> Callable[[str], None]:
    return lambda stage: on_stage(prefix + stage)


def _add_feedback(
    path: Path, node_types: Sequence[NodeTypeTraining], sampler: RowSampler, input_config: InputConfig
) -> bool:
    """Add the feedback file `path` to its node type and to `sampler`. Return False if no type matches.

    The stored rows must match the type, because the node's name may since have moved to other hardware.
    """
    record, stored_blocks = read_feedback_file(path)
    # Decoding applies the current `rename` settings to the stored columns.
    blocks = list(
        decode_rows_in_ranges([Batch(stored_blocks, 0)], [ALL_TIME], input_config, PipelineCounters())
    )
    inventory = NodeInventory()
    for rows in blocks:
        inventory.add_rows(rows)
    if not inventory:
        return False
    node_type = _find_node_type(record.node, inventory.get_attributes(0), node_types)
    if node_type is None:
        return False
    node_type.feedback_records.append(record)
    for rows in blocks:
        sampler.add_rows(rows)
    return True


def _find_node_type(
    node: str, attributes: NodeAttributes, node_types: Sequence[NodeTypeTraining]
) -> NodeTypeTraining | None:
    """Return the type that lists `node`, or else the closest type, if it is compatible with `attributes`."""
    index = next((index for index, node_type in enumerate(node_types) if node in node_type.nodes), None)
    if index is None:
        index = find_closest_type(attributes, [node_type.attributes for node_type in node_types])
    if index is None:
        return None
    expected = node_types[index].attributes
    if attributes.hardware.is_compatible_with(expected.hardware) and attributes.samplers & expected.samplers:
        return node_types[index]
    return None


def _train_node_type(
    node_type: NodeTypeTraining,
    sampler: RowSampler,
    annotations: TrainingAnnotations,
    detector: str | None,
    input_config: InputConfig,
    budget: FalsePositiveBudget,
    on_stage: Callable[[str], None],
) -> tuple[Model, TrainingReport]:
    labels = _select_type_labels(node_type, sampler, annotations.labels)
    has_faults_only_on_other_types = annotations.merged_labels.faults and not labels.faults
    if detector and get_detector_class(detector).needs_labels and has_faults_only_on_other_types:
        detector = None
    nodes = dict.fromkeys([*node_type.nodes, *(record.node for record in node_type.feedback_records)])
    input_config = msgspec.structs.replace(input_config, rename={})  # the sampled rows are already renamed
    model, report = train_model(
        sampler.select_batches(nodes), labels, detector, input_config, on_stage, budget
    )
    header = msgspec.structs.replace(
        model.header, node_type=NodeType(node_type.attributes.hardware, frozenset(node_type.nodes))
    )
    model = Model(header, model.detector, model.distractors)
    return model, replace(report, version=model.version)


def _select_type_labels(node_type: NodeTypeTraining, sampler: RowSampler, labels: Labels) -> Labels:
    """Return the spans of `labels` that overlap the sampled rows of `node_type`, and its feedback spans."""
    nodes_by_lower_name = {node.lower(): node for node in node_type.nodes}
    file_spans = [
        span._replace(source="")
        for span in labels.spans
        if (node := nodes_by_lower_name.get(span.node.lower()))
        and sampler.has_rows(node, span.start_us, span.end_us)
    ]
    feedback_spans = [record.span for record in node_type.feedback_records]
    # Unlabelled time counts as healthy only if a labels file names a fault on these nodes.
    return Labels([*file_spans, *feedback_spans], exhaustive=bool(Labels(file_spans).faults))


def _count_rejections(report: TrainingReport, node_type: NodeTypeTraining) -> Counter[str]:
    """Return the rejected row counts by reason, omitting those due to feedback that repeats the history."""
    omitted_reasons = ("duplicate", "late") if node_type.feedback_records else ()
    rejected = report.counters.rejected
    return Counter({reason: count for reason, count in rejected.items() if reason not in omitted_reasons})
