"""The stages in order: batches in, events out. The pipeline has no I/O and no clock of its own."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor

from stream_explainer.incidents.classified_windows import ClassifiedWindows
from stream_explainer.incidents.coverage import NodeCoverage
from stream_explainer.incidents.events import Event
from stream_explainer.incidents.explanation_queue import ExplainFunction, ExplanationQueue
from stream_explainer.incidents.incident_config import IncidentConfig
from stream_explainer.incidents.tracker import IncidentTracker
from stream_explainer.pipeline.model_router import ModelAssignment
from stream_explainer.pipeline.stage import BufferingStage, Stage, StatefulStage, run_stages
from stream_explainer.pipeline.stages.alignment import AlignmentStage
from stream_explainer.pipeline.stages.coverage import CoverageStage
from stream_explainer.pipeline.stages.decoding import DecodingStage
from stream_explainer.pipeline.stages.detection import DetectionStage
from stream_explainer.pipeline.stages.discovery import DiscoveryStage
from stream_explainer.pipeline.stages.explanation import ExplanationStage, explain_row
from stream_explainer.pipeline.stages.gridding import GriddingStage
from stream_explainer.pipeline.stages.reference_detection import ReferenceDetectionStage
from stream_explainer.pipeline.stages.text_join import TextJoinStage
from stream_explainer.pipeline.stages.tracking import TrackingStage
from stream_explainer.telemetry.batch import Batch, PipelineCounters, Rejection
from stream_explainer.telemetry.catalog.lookup import load_catalog
from stream_explainer.telemetry.input_config import InputConfig
from stream_explainer.telemetry.schema import Schema
from stream_explainer.text.incident_join import TextJoiner
from stream_explainer.text.messages import TextEvent

PipelineOutput = Event | ClassifiedWindows | Rejection | TextEvent


class Pipeline:
    """Classifies nodes with the models of `assignments`, or against live references if there are none.

    Totals are added to `counters`. `explain` may wrap `explain_row`, to time it. With an `executor`, slow
    explanations are computed there and follow as updates.
    """

    def __init__(
        self,
        assignments: Sequence[ModelAssignment],
        input_config: InputConfig,
        incident_config: IncidentConfig,
        counters: PipelineCounters | None = None,
        explain: ExplainFunction = explain_row,
        executor: Executor | None = None,
        text_joiner: TextJoiner | None = None,
    ) -> None:
        self.counters = counters = counters or PipelineCounters()
        self.tracker = IncidentTracker(incident_config, input_config.limits.nodes)
        self.coverage = NodeCoverage(input_config.limits.nodes)
        self.text_joiner = text_joiner
        self._input_config, self._incident_config = input_config, incident_config
        catalog = load_catalog(input_config.metrics)
        self._gridding: GriddingStage | DiscoveryStage
        detection: Stage
        if assignments:
            self._gridding = gridding = GriddingStage(assignments, input_config, counters)
            detection = DetectionStage(lambda: gridding.router, incident_config)
        else:
            self._gridding = DiscoveryStage(input_config, counters, self._extend_text_retention)
            detection = ReferenceDetectionStage(lambda: self._gridding.grids, catalog, incident_config)
        queue_size = incident_config.explanation_queue
        queue = ExplanationQueue(executor, queue_size, counters.explanations) if executor else None
        self._stages: list[Stage] = [
            DecodingStage(input_config, counters, text_joiner.topic if text_joiner else None),
            self._gridding,
            AlignmentStage(input_config),
            detection,
            CoverageStage(self.coverage, counters),
            TrackingStage(self.tracker),
            ExplanationStage(self.tracker.states, incident_config, catalog, explain, queue),
            *([TextJoinStage(text_joiner, self.tracker.states, counters)] if text_joiner else []),
        ]
        self._stateful = {
            stage.state_name: stage for stage in self._stages if isinstance(stage, StatefulStage)
        }
        self._buffering = [stage for stage in self._stages if isinstance(stage, BufferingStage)]
        self._extend_text_retention([assignment.model.schema for assignment in assignments])

    @property
    def assignments(self) -> list[ModelAssignment]:
        """The models in use."""
        return self._gridding.router.assignments if isinstance(self._gridding, GriddingStage) else []

    @property
    def schemas(self) -> list[Schema]:
        """The schemas in use: those of the models, or those inferred so far."""
        return [grid.schema for grid in self._gridding.grids]

    @property
    def active_node_count(self) -> int:
        """The number of nodes that are sending."""
        grids = self._gridding.grids
        return len(grids[0]) if len(grids) == 1 else len(set().union(*(grid.get_nodes() for grid in grids)))

    def process_batch(self, batch: Batch) -> Iterator[PipelineOutput]:
        """Yield everything that `batch` gives rise to. A node's events come in order."""
        return (item for item in run_stages(self._stages, batch) if isinstance(item, PipelineOutput))

    def replace_models(self, assignments: Sequence[ModelAssignment]) -> None:
        """Switch to `assignments`. If their schemas differ, that takes effect after a window."""
        assert isinstance(self._gridding, GriddingStage), "a pipeline without models cannot gain one"
        self._gridding.replace_models(assignments)
        self._extend_text_retention([assignment.model.schema for assignment in assignments])

    def get_replay_start_us(self) -> int:
        """Return the record timestamp from which a replay, after `restore_snapshots`, loses nothing."""
        return min(stage.get_replay_start_us() for stage in self._buffering)

    def create_snapshots(self) -> dict[str, bytes]:
        """Return the state of every stage that has one, by name. Call it between batches."""
        return {name: stage.create_snapshot() for name, stage in self._stateful.items()}

    def restore_snapshots(self, snapshots: Mapping[str, bytes]) -> None:
        """Add the result of `create_snapshots`, before the first batch. Other stages' state is ignored."""
        for name in snapshots.keys() & self._stateful.keys():
            self._stateful[name].restore_snapshot(snapshots[name])

    def _extend_text_retention(self, schemas: Sequence[Schema]) -> None:
        if self.text_joiner:
            self.text_joiner.extend_retention(schemas, self._input_config.time, self._incident_config)
