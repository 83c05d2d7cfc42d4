"""The detectors, by the names that `train --detector` and model files use."""

from stream_explainer.detection.comte.autoencoder import ComteAutoencoder
from stream_explainer.detection.comte.logistic_regression import ComteLogisticRegression
from stream_explainer.detection.comte.random_forest import ComteRandomForest
from stream_explainer.detection.detector import Detector
from stream_explainer.detection.ranges.novelty import RangeDetector
from stream_explainer.detection.supervised.diagnoser import Diagnoser
from stream_explainer.errors import UserError, format_suggestion

DETECTORS: dict[str, type[Detector]] = {
    "diagnoser": Diagnoser,
    "novelty": RangeDetector,
    "forest": ComteRandomForest,
    "logistic": ComteLogisticRegression,
    "autoencoder": ComteAutoencoder,
}


def get_detector_class(name: str) -> type[Detector]:
    """Return the detector registered as `name`, or raise `UserError` with the valid names."""
    if name not in DETECTORS:
        raise UserError(
            f"There is no detector {name!r}.{format_suggestion(name, DETECTORS)} Use {', '.join(DETECTORS)}."
        )
    return DETECTORS[name]
