"""Tokenization, training, and pertinent words, checked against direct computation."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.text_quality import WordSelectionProblem
from stream_explainer import TextExplainer, TextModel, UserError, model_file, train_text_model
from stream_explainer.text.csv_reader import read_labelled_texts
from stream_explainer.text.report import build_text_report
from stream_explainer.text.tokenizer import MAX_CHARACTERS, split_highlighted, split_words
from tests.recording import SHARED

VM_ALERT = (
    "N1VL-PA-APB169_Guest File System:/var|Partition Utilization_VirtualMachine "
    "ae81283e-dbac-4bc4-b780-bd37b07d3446/One or more virtual machine guest file systems are running out of "
    "disk space"
)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (r"C:\Temp\x.log on db-01.example.org", "c temp x log on db 01 example org"),
        ("09:13:15 10.0.0.7 aa:bb:cc:00:11:22 Xid 79", "xid 79"),
        ("\x1b[1;31mERROR\x1b[0m", "error"),
        ("Straße ＤＩＳＫ cafe\u0301", "strasse disk café"),  # noqa: RUF001
        ("Диск заполнен", "диск заполнен"),
        ("डिस्क भरी", "डिस्क भरी"),
        ("ディスクが満杯cn01", "ディスク が 満 杯 cn01"),
    ],
)
def test_split_words(text, words):
    assert split_words(text) == words.split()


@given(st.text())
def test_split_is_idempotent_and_pieces_cover_text(text):
    words = split_words(text)
    assert split_words(" ".join(words)) == words
    assert "".join(piece for piece, _ in split_highlighted(text, words[:2])) == text


@given(st.lists(st.sampled_from(["ab", "0f", "beef", "7", "z", "m", *"-:._ [", "\x1b[", "ab:", ":ab:cd"])))
def test_ascii_fast_path_matches_unicode_path(parts):
    text = "".join(parts)
    assert [*split_words(text), "é"] == split_words(f"{text} é")


def test_published_example_positives(text_model):
    explanation = TextExplainer(text_model).explain(VM_ALERT)
    assert (explanation.label, sorted(explanation.pertinent_positives)) == ("disk", ["disk", "space"])
    assert [piece for piece, is_highlighted in explanation.pieces if is_highlighted] == ["disk", "space"]


@pytest.mark.parametrize("text", ["", "?!", "zebra cn014 5b1f7c2e"])
def test_unknown_words_give_no_evidence(text_model, text):
    explanation = TextExplainer(text_model).explain(text)
    assert (explanation.label, explanation.no_explanation) == (None, "no_evidence")
    assert (explanation.pertinent_positives, explanation.pertinent_negatives) == ([], {})


def build_random_case(seed, intercept=0.0):
    rng = np.random.default_rng(seed)
    classes, words = rng.integers(2, 7), [f"w{number}" for number in range(60)]
    weights = rng.laplace(size=(60, classes))
    model = TextModel(range(classes), words, weights, intercept * rng.normal(size=classes))
    return model, " ".join(rng.choice(words, rng.integers(1, 13)))


@given(st.integers(0, 10**6), st.sampled_from([0.0, 2.0]))
def test_positives_preserve_and_negatives_change_class(seed, intercept):
    model, text = build_random_case(seed, intercept)

    def predict_label(words):
        return (model.intercept + sum(model.weights[int(word[1:])] for word in set(words))).argmax()

    explanation, present = TextExplainer(model, compiled=True).explain(text), text.split()
    assert explanation == TextExplainer(model, compiled=False).explain(text)
    assert explanation.label == predict_label(present)
    if explanation.no_explanation:
        assert intercept and not explanation.pertinent_positives
    else:
        assert set(explanation.pertinent_positives) <= set(present)
        assert predict_label(explanation.pertinent_positives) == explanation.label
    for other, absent in explanation.pertinent_negatives.items():
        assert not set(absent) & set(present)
        assert predict_label(present + absent) == other != predict_label(present + absent[:-1])


def test_objective_is_near_optimum():
    excess_values = []
    for model, text in map(build_random_case, range(300)):
        explanation = TextExplainer(model).explain(text)
        problem = WordSelectionProblem(model, explanation)
        excess_values.append(
            problem.compute_objective(explanation.pertinent_positives) - problem.find_optimum()
        )
    assert min(excess_values) > -1e-9
    assert np.mean(np.array(excess_values) < 1e-9) > 0.85


def test_negatives_reach_target(text_model):
    explainer = TextExplainer(text_model)
    (words,) = explainer.explain("low disk space", target="network").pertinent_negatives.values()
    assert text_model.predict([f"low disk space {' '.join(words)}"]) == ["network"]
    assert explainer.explain("low disk space", target="disk").pertinent_negatives == {}


def test_training_is_deterministic_and_round_trips(alerts, text_model, text_model_path):
    texts, labels = alerts
    loaded = TextModel.load(text_model_path)
    assert train_text_model(texts[::-1], labels[::-1], compiled=True).version == loaded.version
    assert TextExplainer(loaded).explain_many(texts) == TextExplainer(text_model).explain_many(texts)


def test_invalid_input_messages(text_model, tmp_path):
    explainer, damaged_path = TextExplainer(text_model), tmp_path / "damaged.sem"
    model_file.write_model_file(
        damaged_path, "text", {"classes": ["a", "b"], "words": ["x"]}, {"weights": np.ones((3, 2))}
    )
    for call, message in [
        (lambda: explainer.explain("disk", target="netwrk"), "Did you mean 'network'"),
        (lambda: explainer.explain("x" * (MAX_CHARACTERS + 1)), "at most 100,000 characters, got 100,001"),
        (lambda: explainer.explain_many("disk"), "list of texts"),
        (lambda: explainer.explain_many([None]), "must be a string"),
        (lambda: train_text_model(["a", "b"], ["x", "x"]), "different labels"),
        (lambda: train_text_model(["?", "!"], ["x", "y"]), "no words"),
        (lambda: train_text_model(["a", "a"], ["x", "y"]), "No word discriminates"),
        (lambda: TextModel.load(damaged_path), "damaged"),
        (lambda: build_text_report(text_model, ["disk"], ["Storage"]), "no class 'Storage'"),
    ]:
        with pytest.raises(UserError, match=message):
            call()


def test_report_confusion_and_bias():
    model = TextModel("abc", ["x", "y", "z"], np.eye(3))
    texts, labels = ["x"] * 12 + ["y", "z", "?"], ["a"] * 4 + ["b"] * 8 + ["a", "c", "c"]
    report = build_text_report(model, texts, labels)
    scores = report.scores
    assert scores.confusion == [[4, 1, 0], [8, 0, 0], [0, 0, 1]]
    assert (scores.accuracy, scores.no_evidence_count) == (5 / 15, 1)
    assert [score.bias_direction for score in scores.classes] == ["toward", "against", None]
    assert [(score.precision, score.recall) for score in scores.classes] == [
        (4 / 12, 4 / 5),
        (0, 0),
        (1, 1 / 2),
    ]
    assert scores.macro_f1 == pytest.approx((8 / 17 + 0 + 2 / 3) / 3)
    (pair,) = scores.confused_pairs
    assert (pair.first, pair.second, pair.first_as_second, pair.second_as_first) == ("a", "b", 1, 8)
    assert (report.words[0].words_for, report.words[0].words_against) == (["x"], ["y", "z"])


@pytest.mark.skipif(not (SHARED / "tickets").exists(), reason="needs the tickets")
def test_quality_on_tickets():
    model = train_text_model(*read_labelled_texts(SHARED / "tickets/train.csv.gz"))
    texts, labels = read_labelled_texts(SHARED / "tickets/test.csv.gz")
    explained = [
        explanation
        for explanation in TextExplainer(model).explain_many(texts)
        if explanation.pertinent_positives
    ]
    assert build_text_report(model, texts, labels).scores.accuracy >= 0.83
    assert len(explained) > 0.99 * len(texts)
    assert model.predict(" ".join(explanation.pertinent_positives) for explanation in explained) == [
        explanation.label for explanation in explained
    ]
    assert np.median([len(explanation.pertinent_positives) for explanation in explained]) <= 3


def test_small_input_imports_no_compiler_or_runtime():
    script = """
import sys
from stream_explainer import TextExplainer, train_text_model
model = train_text_model(["disk is full", "link is down"], ["storage", "network"])
assert TextExplainer(model).explain("full disk").pieces[0] == ("full", True)
print(*sys.modules)
"""
    modules = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "stream_explainer.text.explainer" in modules
    libraries = {"numba", "sklearn", "kafka", "httpx", "jinja2"}
    assert not modules & (libraries | {f"stream_explainer.{name}" for name in ("web", "sinks", "runtime")})
