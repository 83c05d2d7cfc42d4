"""The stage that classifies windows against live references when there is no model."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import msgspec

from stream_explainer.detection.references.detector import ReferenceDetector
from stream_explainer.explain.window_explainer import WindowExplainer
from stream_explainer.incidents.classified_windows import ClassifiedWindows
from stream_explainer.incidents.incident_config import IncidentConfig
from stream_explainer.pipeline.stages.detection import create_configured_explainer
from stream_explainer.telemetry.catalog.lookup import MetricCatalog
from stream_explainer.telemetry.grid.alignment import AlignedWindows
from stream_explainer.telemetry.grid.time_grid import TimeGrid
from stream_explainer.telemetry.schema import Schema
from stream_explainer.telemetry.windows import NodeTimeout


class ReferenceDetectionStage:
    """Takes the place of `DetectionStage`, with one detector for each sampling interval of `get_grids()`."""

    state_name = "references"

    def __init__(
        self,
        get_grids: Callable[[], Sequence[TimeGrid]],
        catalog: MetricCatalog,
        incident_config: IncidentConfig,
    ) -> None:
        self._get_grids, self._catalog, self._config = get_grids, catalog, incident_config
        self._detectors: dict[int, tuple[ReferenceDetector, WindowExplainer]] = {}  # by interval_us
        self._restored = defaultdict[int, list[bytes]](list)  # snapshots that wait for their schema

    def process_item(self, item: object) -> Iterator[object]:
        """Classify each group of `AlignedWindows`, and learn from it."""
        match item:
            case AlignedWindows(schema=schema):
                detector, explainer = self._get_detector(schema)
                is_slower = any(grid.schema.interval_us < schema.interval_us for grid in self._get_grids())
                for group in item.split_groups():
                    predictions = detector.classify_windows(group)
                    yield ClassifiedWindows(detector, group, predictions, explainer, is_slower)
            case NodeTimeout():
                yield msgspec.structs.replace(item, model_version=ReferenceDetector.version)
            case _:
                yield item

    def create_snapshot(self) -> bytes:
        """Return the snapshots of the detectors whose grids are live, by interval, as MessagePack."""
        snapshots = self._restored | {
            key: [entry[0].create_snapshot()] for key, entry in self._detectors.items()
        }
        intervals_us = sorted({grid.schema.interval_us for grid in self._get_grids()} & snapshots.keys())
        return msgspec.msgpack.encode({interval_us: snapshots[interval_us] for interval_us in intervals_us})

    def restore_snapshot(self, data: bytes) -> None:
        """Add the detectors' state in `data`."""
        for interval_us, snapshots in msgspec.msgpack.decode(data, type=dict[int, list[bytes]]).items():
            self._restored[interval_us] += snapshots

    def _get_detector(self, schema: Schema) -> tuple[ReferenceDetector, WindowExplainer]:
        """Return the detector of `schema`, which inherits the state of its predecessor at that interval."""
        entry = self._detectors.get(schema.interval_us)
        if entry and entry[0].schema == schema:
            return entry
        detector = ReferenceDetector(schema, self._catalog)
        for snapshot in [entry[0].create_snapshot()] if entry else self._restored.pop(schema.interval_us, []):
            detector.restore_snapshot(snapshot)
        self._detectors[schema.interval_us] = detector, create_configured_explainer(detector, self._config)
        return self._detectors[schema.interval_us]
