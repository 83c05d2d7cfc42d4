import numpy as np
import pytest

from stream_explainer import SiteModel, WindowSet
from stream_explainer.detection.custom_model import CustomModelAdapter


class ConstantClassifier:
    classes_ = ("healthy", "leak")

    def predict_proba(self, x):
        return np.tile([0.75, 0.25], (len(x), 1))


@pytest.mark.parametrize(("metrics", "expected"), [(["a::x"], "e4e57762"), (["a::x", "b::y"], "97acea9f")])
def test_version_matches_release(metrics, expected):
    """The expected versions were computed by release 0.1.0. Events carry them."""
    data = WindowSet(
        np.ones((2, len(metrics), 9)), ["healthy"] * 2, metrics, counters=["b::y"], periods={"y": 3}
    )
    assert CustomModelAdapter(SiteModel(ConstantClassifier(), data)).version == expected
