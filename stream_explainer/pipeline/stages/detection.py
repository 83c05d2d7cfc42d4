"""The stage that classifies windows with the models that their nodes are routed to."""

from collections.abc import Callable, Iterator

import numpy as np

from stream_explainer.detection.window_classifier import WindowClassifier
from stream_explainer.explain.window_explainer import WindowExplainer, create_explainer
from stream_explainer.incidents.classified_windows import ClassifiedWindows
from stream_explainer.incidents.incident_config import IncidentConfig
from stream_explainer.pipeline.model_router import ModelRouter
from stream_explainer.telemetry.grid.alignment import AlignedWindows
from stream_explainer.telemetry.windows import Windows


def create_configured_explainer(model: WindowClassifier, config: IncidentConfig) -> WindowExplainer:
    """Return the explainer of `model`, with the limits that `config` sets."""
    return create_explainer(
        model, config.compute_max_metrics(model.schema.length), config.explanation_seconds
    )


class DetectionStage:
    """Turns `AlignedWindows` into `ClassifiedWindows`. `get_router` returns the router in use."""

    def __init__(self, get_router: Callable[[], ModelRouter], incident_config: IncidentConfig) -> None:
        self._get_router, self._config = get_router, incident_config
        self._router: ModelRouter | None = None
        self._explainers: list[WindowExplainer] = []

    def process_item(self, item: object) -> Iterator[object]:
        """Classify `AlignedWindows`."""
        if not isinstance(item, AlignedWindows):
            yield item
            return
        router = self._sync_router()
        indices = [
            index for index, entry in enumerate(router.assignments) if entry.model.schema == item.schema
        ]
        if len(indices) == 1:
            yield self._classify_windows(router, indices[0], item.windows)
            return
        for group in item.split_groups():  # so that the order of events does not depend on batch size
            model_indices = router.find_model_indices(group.nodes)
            for index in np.intersect1d(model_indices, indices).tolist():
                yield self._classify_windows(router, index, group[model_indices == index])

    def _sync_router(self) -> ModelRouter:
        if (router := self._get_router()) is not self._router:
            self._router = router
            self._explainers = [
                create_configured_explainer(entry.model, self._config) for entry in router.assignments
            ]
        return router

    def _classify_windows(self, router: ModelRouter, index: int, windows: Windows) -> ClassifiedWindows:
        model = router.assignments[index].model
        return ClassifiedWindows(model, windows, model.classify_windows(windows), self._explainers[index])
