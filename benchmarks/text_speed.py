"""Time explaining texts against LIME, and with a vocabulary of a million words. CPU time on one core.

python -m benchmarks.text_speed ../shared/data/tickets
"""

import time

import numpy as np
from lime.lime_text import LimeTextExplainer
from scipy.special import softmax
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.linear_model import SGDClassifier
from sklearn.pipeline import make_pipeline
from threadpoolctl import threadpool_limits

from benchmarks.text_quality import load_tickets
from stream_explainer import TextExplainer, TextModel, train_text_model
from stream_explainer.incidents.events import encode_event
from stream_explainer.incidents.incident_config import IncidentConfig
from stream_explainer.telemetry.batch import Messages, PipelineCounters
from stream_explainer.telemetry.input_config import TimeConfig
from stream_explainer.telemetry.schema import Schema
from stream_explainer.text.incident_join import TextConfig, TextJoiner

LIME_TEXT_COUNT = 20
PADDED_WORD_COUNT = 1_000_000


def time_functions(functions, texts, repeat_count=7):
    """Return each function's minimum CPU seconds per text. Runs are interleaved to share any load equally."""
    min_seconds = dict.fromkeys(functions, np.inf)
    for _ in range(repeat_count):
        for name, function in functions.items():
            start = time.process_time()
            function(texts)
            min_seconds[name] = min(min_seconds[name], (time.process_time() - start) / len(texts))
    return min_seconds


def build_explain_functions(name, model):
    explainer = TextExplainer(model, compiled=True)
    explainer.explain("")
    return {
        f"{name}, in a batch": explainer.explain_many,
        f"{name}, one at a time": lambda texts: [explainer.explain(text) for text in texts],
    }


def pad_vocabulary(model):
    """Return `model` with its words shuffled among synthetic ones, which reuse real weights."""
    rng = np.random.default_rng(0)
    words = np.array(
        [*model.words, *(f"made{index}up" for index in range(PADDED_WORD_COUNT - len(model.words)))], object
    )
    rows = np.concatenate(
        [np.arange(len(model.words)), rng.integers(len(model.words), size=PADDED_WORD_COUNT)]
    )
    order = rng.permutation(PADDED_WORD_COUNT)
    return TextModel(model.classes, words[order].tolist(), model.weights[rows[order]])


def build_pipeline_function(model):
    """Return a function that decodes, explains, indexes and encodes texts, as the daemon does."""

    def process_texts(texts):
        joiner = TextJoiner(TextConfig(topic="texts", model=""), model)
        joiner.extend_retention([Schema(())], TimeConfig(), IncidentConfig())
        values = [f"cn{index % 1000} {text}".encode() for index, text in enumerate(texts)]
        messages = Messages("texts", values, 10_000 * np.arange(len(values)))
        events = joiner.add_messages(messages, replaying=False, counters=PipelineCounters())
        return list(map(encode_event, events))

    return {"in the daemon, without Kafka": process_texts}


def print_timings(title, seconds, lime_seconds=None):
    print(title)
    for name, value in seconds.items():
        ratio = f"{lime_seconds / value:10,.0f} times LIME's speed" if lime_seconds else ""
        print(f"  {name:38} {value * 1e6:10,.1f} us a text {1 / value:10,.0f} a second {ratio}")


def main():
    training, (texts, _) = load_tickets(__doc__)
    model = train_text_model(*training)
    lime = LimeTextExplainer(random_state=0)

    def explain_with_lime(lime_texts):
        for text in lime_texts:
            lime.explain_instance(
                text,
                lambda samples: softmax(model.compute_scores(model.tokenize_texts(samples)), 1),
                top_labels=1,
            )

    explain_functions = build_explain_functions(f"{len(model.words):,} words", model)
    lime_seconds = time_functions({"LIME": explain_with_lime}, texts[:LIME_TEXT_COUNT], repeat_count=1)
    print_timings(
        f"The first {LIME_TEXT_COUNT} texts",
        lime_seconds | time_functions(explain_functions, texts[:LIME_TEXT_COUNT]),
        lime_seconds["LIME"],
    )
    print_timings(
        f"All {len(texts):,} texts",
        time_functions(
            explain_functions
            | build_explain_functions(f"{PADDED_WORD_COUNT:,} words", pad_vocabulary(model)),
            texts,
        ),
    )

    print_timings("The same", time_functions(build_pipeline_function(model), texts, repeat_count=2))

    pipelines = {}
    for name, vectorizer in {"binary": CountVectorizer(binary=True), "TF-IDF": TfidfVectorizer()}.items():
        pipeline = make_pipeline(vectorizer, SGDClassifier(random_state=0)).fit(*training)
        pipelines |= build_explain_functions(f"scikit-learn, {name}", pipeline)
    print_timings("The first 500 texts", time_functions(pipelines, texts[:500], repeat_count=2))


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
