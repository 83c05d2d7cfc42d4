"""LIME and KernelSHAP as the CoMTE paper applies them: to a classifier's features, with no distractor."""

import numpy as np
from lime.lime_tabular import LimeTabularExplainer
from shap import KernelExplainer

from stream_explainer.evaluation.baselines import seed_global_generator

_MAX_SHAP_FEATURES = 100  # the other features get the value 0


class FeatureSpaceScorers:
    """Two scorers for a `Plan`. A metric's score is the largest absolute weight of its 11 features.

    Neither depends on the search, so each window's scores are cached across searches.
    """

    def __init__(self):
        self._scores_cache, self._background_cache = {}, {}

    def compute_lime_scores(self, request):
        """Return LIME's score for each candidate metric of `request`."""
        return self._compute_scores(request, _compute_lime_weights)

    def compute_shap_scores(self, request):
        """Return KernelSHAP's score for each candidate metric of `request`."""
        return self._compute_scores(request, _compute_shap_weights)

    def _compute_scores(self, request, compute_weights):
        model = request.model
        key = compute_weights, model.name, request.target, request.sample.values.tobytes()
        if key not in self._scores_cache:
            if model.name not in self._background_cache:
                self._background_cache[model.name] = model.encode_windows(model.background.values)
            background = self._background_cache[model.name]
            features, is_varying = model.encode_windows(request.sample.values), np.ptp(background, axis=0) > 0

            def predict_probability(rows):
                perturbed = np.repeat(features[None], len(rows), axis=0)
                perturbed[:, is_varying] = rows
                return model.classify_windows(perturbed, 0)[0][:, model.classes.index(request.target)]

            weights = np.zeros(features.shape)
            weights[is_varying] = compute_weights(
                predict_probability, features[is_varying], background[:, is_varying], request
            )
            self._scores_cache[key] = np.abs(weights).max(axis=1)
        return self._scores_cache[key][request.candidate_indices]


def _compute_lime_weights(predict_probability, row, background, request):
    explainer = LimeTabularExplainer(
        background,
        mode="regression",
        discretize_continuous=False,
        feature_selection="none",
        random_state=request.seed,
    )
    explanation = explainer.explain_instance(
        row, predict_probability, num_features=len(row), num_samples=request.perturbation_count
    )
    return [weight for _, weight in sorted(explanation.local_exp[1])]


def _compute_shap_weights(predict_probability, row, background, request):
    explainer = KernelExplainer(predict_probability, np.median(background, axis=0)[None])
    with seed_global_generator(request.seed):
        return explainer.shap_values(
            row, nsamples=request.perturbation_count, l1_reg=f"num_features({_MAX_SHAP_FEATURES})"
        )
