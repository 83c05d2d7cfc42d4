"""Any linear text classifier of scikit-learn, with its `predict` as the oracle."""

import pytest
from sklearn.feature_extraction.text import (
    CountVectorizer,
    HashingVectorizer,
    TfidfTransformer,
    TfidfVectorizer,
)
from sklearn.feature_selection import SelectKBest, chi2
from sklearn.linear_model import LogisticRegression, RidgeClassifier, SGDClassifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import BernoulliNB, MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, LinearSVC

from stream_explainer import TextExplainer, UserError

STEPS = {
    "binary": [CountVectorizer(binary=True), SGDClassifier(random_state=0)],
    "cased": [CountVectorizer(binary=True, lowercase=False, stop_words="english"), RidgeClassifier()],
    "bernoulli": [CountVectorizer(binary=True), BernoulliNB(alpha=0.1)],
    "counts": [CountVectorizer(), MultinomialNB()],
    "tf-idf": [TfidfVectorizer(), LogisticRegression(alpha=1 / 30)],
    "bigrams": [TfidfVectorizer(ngram_range=(1, 2)), LinearSVC()],
    "characters": [TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 4)), LinearSVC()],
    "hashing": [HashingVectorizer(n_features=2**14), SGDClassifier(random_state=0)],
    "selected": [CountVectorizer(), SelectKBest(chi2, k=150), TfidfTransformer(), LinearSVC()],
    "one-vs-rest": [CountVectorizer(binary=True), OneVsRestClassifier(LinearSVC())],
    "pairwise": [CountVectorizer(binary=True), SVC(kernel="linear")],
}


@pytest.mark.parametrize("two_classes", [False, True])
@pytest.mark.parametrize("name", STEPS)
def test_pipeline_confirms_explanations(alerts, name, two_classes):
    texts, labels = alerts
    labels = [int(label < "f") for label in labels] if two_classes else labels
    pipeline = make_pipeline(*STEPS[name]).fit(texts, labels)
    mixed_texts = [f"{first} {second}" for first, second in zip(texts, texts[17:], strict=False)]
    explainer = TextExplainer(pipeline)
    explanations = explainer.explain_many(texts + mixed_texts)
    assert [explanation.label for explanation in explanations] == pipeline.predict(
        texts + mixed_texts
    ).tolist()

    explained = [explanation for explanation in explanations if explanation.pertinent_positives]
    assert len(explained) > 0.95 * len(explanations)
    predictions = pipeline.predict([" ".join(explanation.pertinent_positives) for explanation in explained])
    assert predictions.tolist() == [explanation.label for explanation in explained]

    negatives = [
        (explanation.text, *pair)
        for explanation in explanations
        for pair in explanation.pertinent_negatives.items()
    ]
    if name not in ("characters", "hashing"):  # they have no vocabulary of words
        assert len(negatives) > 0.8 * len(explanations)
        predictions = pipeline.predict([" ".join([text, *words]) for text, _, words in negatives])
        assert predictions.tolist() == [label for _, label, _ in negatives]
    assert explainer.explain("qqq").no_explanation == "no_evidence"


@pytest.mark.parametrize(
    ("model", "message"),
    [(LinearSVC(), "make_pipeline"), (make_pipeline(CountVectorizer(), LinearSVC()), "not fitted")],
)
def test_invalid_model_messages(model, message):
    with pytest.raises(UserError, match=message):
        TextExplainer(model)
