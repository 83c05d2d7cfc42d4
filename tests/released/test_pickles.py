"""Users store scikit-learn pipelines as pickles, which name `WindowFeatures` and hold its attributes."""

import pickle

import numpy as np

from stream_explainer import WindowFeatures
from tests.released.snapshots import RELEASED_DIRECTORY

# Written by release 0.1.0: a fitted transformer, its input and its output. Never regenerate it.
RELEASED_PICKLE = RELEASED_DIRECTORY / "pickles" / "window_features-0.1.0.pickle"


def test_released_pickle_gives_same_features():
    data = RELEASED_PICKLE.read_bytes()
    assert b"stream_explainer.models.transformer" in data
    stored = pickle.loads(data)
    assert type(stored["transformer"]) is WindowFeatures
    np.testing.assert_array_equal(stored["transformer"].transform(stored["windows"]), stored["features"])


def test_new_pickle_names_public_path():
    transformer = WindowFeatures(["max"]).fit(np.zeros((1, 2, 3)))
    data = pickle.dumps(transformer, protocol=0)
    assert b"cstream_explainer\nWindowFeatures\n" in data
    assert vars(pickle.loads(data)) == vars(transformer)
