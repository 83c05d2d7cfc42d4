"""Benchmarks of the library's calls. Fitting scikit-learn's own models is not timed."""

from functools import partial

from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.cost import measure_call
from benchmarks.entry_points import inputs
from stream_explainer import (
    Explainer,
    NoveltyDetector,
    TextExplainer,
    TextModel,
    WindowFeatures,
    read_windows,
    train_text_model,
)

_TRAINING_WINDOW_COUNT = 1000


def _measure_per_item(explain, items):
    return measure_call(lambda: [explain(item) for item in items], call_count=len(items))


def measure_window_calls(_directory, window_count):
    """Yield (name, usage) of each call on `window_count` windows."""
    x, y = inputs.generate_windows(window_count)
    faulty_windows = x[y != "healthy"][:20]
    yield "WindowFeatures.transform", measure_call(WindowFeatures().fit(x).transform, x)
    for kind, steps in {
        "forest": [RandomForestClassifier(random_state=0)],
        "linear": [StandardScaler(), LogisticRegression()],
        "black box": [GaussianNB()],
    }.items():
        explainer = Explainer(
            make_pipeline(WindowFeatures(), *steps).fit(
                x[:_TRAINING_WINDOW_COUNT], y[:_TRAINING_WINDOW_COUNT]
            )
        )
        yield f"Explainer.fit, {kind}", measure_call(explainer.fit, x, y)
        yield (
            f"explain, {kind}",
            _measure_per_item(partial(explainer.explain, target="healthy"), faulty_windows),
        )
    detector = NoveltyDetector()
    yield "NoveltyDetector.fit", measure_call(detector.fit, x[y == "healthy"])
    yield "NoveltyDetector.predict", measure_call(detector.predict, x)
    yield "NoveltyDetector.explain", _measure_per_item(detector.explain, faulty_windows)


def measure_file_calls(directory, node_count):
    """Yield (name, usage) of `read_windows` on a history of `node_count` nodes."""
    inputs.write_history(directory, node_count)
    yield "read_windows", measure_call(read_windows, directory / "csv", directory / "labels.csv")


def measure_text_calls(directory, text_count):
    """Yield (name, usage) of each call on `text_count` texts."""
    texts, labels = inputs.generate_texts(text_count)
    path = directory / "text.sem"
    yield "train_text_model", measure_call(lambda: train_text_model(texts, labels).save(path))
    yield "TextModel.load", measure_call(TextModel.load, path)
    tf_idf = make_pipeline(TfidfVectorizer(), SGDClassifier(random_state=0)).fit(texts, labels)
    for kind, model in {"TextModel": TextModel.load(path), "TF-IDF": tf_idf}.items():
        explainer = TextExplainer(model)
        yield f"explain_many, {kind}", measure_call(explainer.explain_many, texts)
        yield f"explain, {kind}", _measure_per_item(explainer.explain, texts[:100])
