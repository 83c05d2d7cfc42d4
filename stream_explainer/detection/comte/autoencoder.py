"""The CoMTE paper's autoencoder, after Borghesi et al. (2019)."""

import warnings
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
lazy from sklearn.exceptions import ConvergenceWarning
lazy from sklearn.neural_network import MLPRegressor

from stream_explainer.detection.array_serialization import read_array
from stream_explainer.detection.comte.classifier import Standardiser, build_argmax_scores
from stream_explainer.detection.detector import DetectorScores, FalsePositiveBudget, FitResult
from stream_explainer.detection.predictions import HEALTHY, UNKNOWN
from stream_explainer.detection.training_set import TrainingSet
from stream_explainer.errors import UserError
from stream_explainer.telemetry.schema import Schema

_HIDDEN_UNITS = 32
_UPDATE_COUNT, _BATCH_SIZE = 400, 64
_FOLD_COUNT = 3
_MIN_WINDOWS = 8
_THRESHOLD_PERCENTILE = 95


class _AutoencoderNetwork(NamedTuple):
    """One hidden ReLU layer. Its input is the arcsinh of the features, which damps outliers."""

    encoder: np.ndarray  # (features, hidden) float32
    encoder_bias: np.ndarray
    decoder: np.ndarray  # (hidden, features)
    decoder_bias: np.ndarray

    @staticmethod
    def fit(features: np.ndarray) -> _AutoencoderNetwork:
        rows = np.nan_to_num(np.arcsinh(features)).reshape(len(features), -1)
        batch_size = min(_BATCH_SIZE, len(rows))
        epochs = max(2, _UPDATE_COUNT * batch_size // len(rows))
        network = MLPRegressor(
            hidden_layer_sizes=[_HIDDEN_UNITS], batch_size=batch_size, max_iter=epochs, random_state=0
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            network.fit(rows, rows)
        return _AutoencoderNetwork(
            network.coefs_[0], network.intercepts_[0], network.coefs_[1], network.intercepts_[1]
        )

    def compute_error(self, features: np.ndarray) -> np.ndarray:
        """Return (windows,): the mean squared reconstruction error of the `features` that are not NaN."""
        rows = np.arcsinh(features).reshape(len(features), len(self.encoder))
        present = rows == rows
        rows = np.where(present, rows, 0)
        reconstructed = (
            np.maximum(rows @ self.encoder + self.encoder_bias, 0) @ self.decoder + self.decoder_bias
        )
        return (np.square(reconstructed - rows) * present).sum(axis=1, dtype=float) / np.maximum(
            present.sum(axis=1), 1
        )


class ComteAutoencoder:
    """A `Detector` that raises `unknown` on a high reconstruction error. Unlabelled data is healthy."""

    needs_labels: ClassVar[bool] = False
    classes = (HEALTHY, UNKNOWN)

    def __init__(self, standardiser: Standardiser, network: _AutoencoderNetwork, threshold: float) -> None:
        self._standardiser, self._network, self._threshold = standardiser, network, threshold
        self.scorer = self._compute_probabilities

    @classmethod
    def fit(cls, training_set: TrainingSet, budget: FalsePositiveBudget) -> FitResult:
        values, healthy = training_set.windows.values, training_set.healthy

        def fit_subset(mask: np.ndarray) -> tuple[Standardiser, _AutoencoderNetwork]:
            standardiser = Standardiser.fit(values[mask], healthy[mask])
            return standardiser, _AutoencoderNetwork.fit(standardiser(values[mask]))

        errors = np.full(len(training_set), np.nan)
        for training, validation in training_set.split_by_episode(_FOLD_COUNT):
            if (training & healthy).sum() >= _MIN_WINDOWS and (validation & healthy).any():
                standardiser, network = fit_subset(training & healthy)
                errors[validation & healthy] = network.compute_error(
                    standardiser(values[validation & healthy])
                )
        if not (errors > 0).any():
            raise UserError("There is too little healthy time to fit and test an autoencoder. Give more.")
        threshold = float(np.percentile(errors[errors > 0], _THRESHOLD_PERCENTILE))
        description = (
            f"more error than {_THRESHOLD_PERCENTILE}% of held-out healthy windows "
            "(no false-incident budget applies)"
        )
        return FitResult(cls(*fit_subset(healthy), threshold), {UNKNOWN: description})

    def score_windows(self, values: np.ndarray, busy: np.ndarray) -> DetectorScores:
        features = self._standardiser(values)
        return build_argmax_scores(
            self._compute_probabilities(features), features, np.ones(len(self._network.encoder))
        )

    def find_output_index(self, row: np.ndarray, label: int) -> int:
        return label

    def serialize_state(self) -> tuple[Any, dict[str, np.ndarray]]:
        return self._threshold, self._standardiser._asdict() | self._network._asdict()

    @classmethod
    def load_state(cls, schema: Schema, metadata: Any, arrays: Mapping[str, np.ndarray]) -> Self:
        standardiser = Standardiser.load_arrays(arrays, len(schema.metrics))
        feature_count = standardiser.centre.size
        hidden_count = len(read_array(arrays, "encoder_bias", np.float32, None))
        shapes = zip(
            _AutoencoderNetwork._fields,
            [(feature_count, hidden_count), (hidden_count,), (hidden_count, feature_count), (feature_count,)],
            strict=True,
        )
        network = _AutoencoderNetwork(
            *(read_array(arrays, name, np.float32, *shape) for name, shape in shapes)
        )
        if not (
            isinstance(metadata, float)
            and metadata > 0
            and all((np.abs(part) < 1e6).all() for part in network)
        ):
            raise ValueError(
                "weights must be below 1e6 in magnitude and the threshold above 0, "
                f"got threshold {metadata!r}"
            )
        return cls(standardiser, network, metadata)

    def _compute_probabilities(self, features: np.ndarray) -> np.ndarray:
        """Apply the paper's sigmoid to `log(error) - log(threshold)`. The logarithms prevent saturation."""
        error = self._network.compute_error(features)
        return np.c_[np.full_like(error, self._threshold), error] / (error + self._threshold)[:, None]
