"""Baseline methods that rank a window's metrics, for comparison with the counterfactual search.

Each receives the distractor that the search chose, so the methods differ only in the metrics they select.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec

import numpy as np
from numpy.random import mtrand
lazy from lime.lime_tabular import LimeTabularExplainer
lazy from shap import KernelExplainer

from stream_explainer.evaluation.model_adapters import ModelAdapter, find_swappable_metrics
from stream_explainer.evaluation.window_samples import WindowSample

RANDOM_METHOD = "random"
MISSING_EXTRA_MESSAGE = (
    "LIME and KernelSHAP are left out. To add them: pip install 'stream-explainer[baselines]'"
)


@dataclass(frozen=True)
class ExplanationRequest:
    """A request to rank the metrics of `sample` by how much they prevent the prediction `target`."""

    model: ModelAdapter
    sample: WindowSample
    target: str
    distractor: np.ndarray  # (metrics, steps)
    perturbation_count: int  # model evaluations for a method that samples
    seed: int

    @cached_property
    def candidate_indices(self) -> np.ndarray:
        """The indices of the metrics to rank."""
        return np.flatnonzero(find_swappable_metrics(self.sample, self.distractor))

    def predict_target_probability(self, swaps: np.ndarray) -> np.ndarray:
        """Return the target's probability for each row of `swaps`, of shape (sets, candidate metrics).

        A value of 1 selects the distractor's series.
        """
        masks = np.zeros((len(swaps), len(self.distractor)), bool)
        masks[:, self.candidate_indices] = swaps
        probabilities, _ = self.model.classify_swaps(self.sample, self.distractor, masks)
        return probabilities[:, self.model.classes.index(self.target)]


type MetricScorer = Callable[[ExplanationRequest], np.ndarray]
"""Returns a score for each candidate metric of a request. The highest score ranks first."""


def get_available_scorers() -> dict[str, MetricScorer]:
    """Return the baselines by name. LIME and KernelSHAP are included only if they are installed."""
    extra: dict[str, MetricScorer] = {"LIME": compute_lime_scores, "KernelSHAP": compute_shap_scores}
    built_in = {"z-score": compute_robust_z_scores, RANDOM_METHOD: draw_random_scores}
    return {**(extra if is_extra_installed() else {}), **built_in}


def is_extra_installed() -> bool:
    """Return whether the packages of the `baselines` extra are installed."""
    return all(map(find_spec, ("lime", "shap")))


def compute_lime_scores(request: ExplanationRequest) -> np.ndarray:
    """Score `request` by LIME (Ribeiro, Singh and Guestrin, 2016), with a binary swap feature per metric."""
    metric_count = len(request.candidate_indices)
    explainer = LimeTabularExplainer(
        np.repeat([[0], [1]], metric_count, axis=1),
        mode="regression",
        categorical_features=range(metric_count),
        discretize_continuous=False,
        feature_selection="none",
        random_state=request.seed,
    )
    explanation = explainer.explain_instance(
        np.zeros(metric_count),
        request.predict_target_probability,
        num_features=metric_count,
        num_samples=request.perturbation_count,
    )
    return -np.array([weight for _, weight in sorted(explanation.local_exp[1])])


def compute_shap_scores(request: ExplanationRequest) -> np.ndarray:
    """Score `request` by KernelSHAP (Lundberg and Lee, 2017).

    As in SHAP's default, each feature adds two samples, so that the regression is determined.
    """
    metric_count = len(request.candidate_indices)
    explainer = KernelExplainer(request.predict_target_probability, np.ones((1, metric_count)))
    sample_count = request.perturbation_count + 2 * metric_count
    with seed_global_generator(request.seed):
        return -explainer.shap_values(np.zeros(metric_count), nsamples=sample_count, l1_reg=False)


def compute_robust_z_scores(request: ExplanationRequest) -> np.ndarray:
    """Score `request`, without the model, by the largest distance from the target class's median in IQRs."""
    median, scale = request.model.background.compute_class_statistics(request.target)
    indices = request.candidate_indices
    return np.abs(request.sample.values[indices] - median[indices, None]).max(axis=1) / scale[indices]


def draw_random_scores(request: ExplanationRequest) -> np.ndarray:
    """Return uniform random scores, determined by the seed of `request`."""
    return np.random.default_rng(request.seed).random(len(request.candidate_indices))


@contextmanager
def seed_global_generator(seed: int) -> Iterator[None]:
    """Temporarily replace NumPy's global generator, which SHAP uses, by one seeded with `seed`."""
    previous_generator = mtrand.get_bit_generator()
    mtrand.set_bit_generator(np.random.MT19937(seed))
    try:
        yield
    finally:
        mtrand.set_bit_generator(previous_generator)
