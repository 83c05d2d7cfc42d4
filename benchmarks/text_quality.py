"""Accuracy, and pertinent positives compared with the exact optimum and the top-weighted words.

python -m benchmarks.text_quality ../shared/data/tickets
"""

import argparse
from pathlib import Path

import numpy as np

from stream_explainer import TextExplainer, train_text_model
from stream_explainer.text.csv_reader import read_labelled_texts
from stream_explainer.text.explainer import DEFAULT_L1, DEFAULT_L2

MAX_EXHAUSTIVE_WORDS = 16  # every subset is evaluated for texts with at most this many known words


class WordSelectionProblem:
    """One text's objective to minimise, `(l1 + l2) * word_count - gap`, in units of its strongest word."""

    def __init__(self, model, explanation):
        rows, label = (
            model.tokenize_texts([explanation.text]).word_indices,
            model.classes.index(explanation.label),
        )
        weights = model.weights[rows]
        margins = np.delete(weights[:, [label]] - weights, label, axis=1)
        self.words = [model.words[row] for row in rows]
        self.margins = margins / margins.mean(axis=1).max()
        self.words_by_weight = [self.words[index] for index in np.argsort(-weights[:, label], kind="stable")]

    def compute_gap(self, words):
        return self.margins[np.isin(self.words, words)].sum(axis=0).min()

    def compute_objective(self, words):
        return (DEFAULT_L1 + DEFAULT_L2) * len(words) - self.compute_gap(words)

    def find_optimum(self):
        """Return the minimum of the objective over the subsets that preserve the class."""
        subsets = (np.arange(1, 2 ** len(self.words))[:, None] >> np.arange(len(self.words))) & 1
        gaps = (subsets.astype(float) @ self.margins).min(axis=1)
        return ((DEFAULT_L1 + DEFAULT_L2) * subsets.sum(axis=1) - gaps)[gaps > 1e-9].min()

    def find_shortest_sufficient_prefix(self):
        prefixes = (self.words_by_weight[:count] for count in range(1, len(self.words) + 1))
        return next(prefix for prefix in prefixes if self.compute_gap(prefix) > 1e-9)


def load_tickets(description):
    """Parse the command line, and return the training and the test split as `(texts, labels)` each."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("directory", type=Path, help="with train.csv.gz and test.csv.gz")
    directory = parser.parse_args().directory
    return read_labelled_texts(directory / "train.csv.gz"), read_labelled_texts(directory / "test.csv.gz")


def main():
    training, (texts, labels) = load_tickets(__doc__)
    model = train_text_model(*training)
    explanations = TextExplainer(model).explain_many(texts)
    explained = [explanation for explanation in explanations if explanation.pertinent_positives]
    accuracy = np.mean(
        [explanation.label == label for explanation, label in zip(explanations, labels, strict=True)]
    )
    print(f"Accuracy {accuracy:.4f}. Explained {len(explained):,} of {len(texts):,} texts.")

    negatives = [
        (explanation.text, *pair)
        for explanation in explained
        for pair in explanation.pertinent_negatives.items()
    ]
    predictions = model.predict(" ".join([text, *words]) for text, _, words in negatives)
    flipped_fraction = np.mean(
        [prediction == label for prediction, (_, label, _) in zip(predictions, negatives, strict=True)]
    )
    median = np.median([len(words) for *_, words in negatives])
    print(
        f"Pertinent negatives for {len(negatives):,}: {flipped_fraction:.1%} change the class, "
        f"median {median:g} words."
    )

    problems = [WordSelectionProblem(model, explanation) for explanation in explained]
    optima = {
        index: problem.find_optimum()
        for index, problem in enumerate(problems)
        if len(problem.words) <= MAX_EXHAUSTIVE_WORDS
    }
    print(f"The optimum is over the {len(optima):,} texts of at most {MAX_EXHAUSTIVE_WORDS} known words.")
    positives = [explanation.pertinent_positives for explanation in explained]
    methods = {
        "pertinent positives": positives,
        "as many top words": [
            problem.words_by_weight[: len(words)] for problem, words in zip(problems, positives, strict=True)
        ],
        "top 3 words": [problem.words_by_weight[:3] for problem in problems],
        "fewest top words that suffice": [problem.find_shortest_sufficient_prefix() for problem in problems],
    }
    print(f"{'':30} sufficient  words: median, p90  mean gap  optimal  above optimum: mean, max")
    for name, selections in methods.items():
        predictions = model.predict(map(" ".join, selections))
        sufficient = np.mean(
            [
                prediction == explanation.label
                for prediction, explanation in zip(predictions, explained, strict=True)
            ]
        )
        median, p90 = np.percentile(list(map(len, selections)), [50, 90])
        gap = np.mean(
            [problem.compute_gap(words) for problem, words in zip(problems, selections, strict=True)]
        )
        excess = np.array(
            [
                problems[index].compute_objective(selections[index]) - optimum
                for index, optimum in optima.items()
            ]
        )
        print(
            f"{name:30} {sufficient:10.1%} {median:14g} {p90:4g} {gap:9.2f} {np.mean(excess < 1e-9):8.1%} "
            f"{excess.mean():20.4f} {excess.max():5.2f}"
        )


if __name__ == "__main__":
    main()
