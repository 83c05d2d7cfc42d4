"""The result of explaining one text."""

from typing import Any

import msgspec

from stream_explainer.text.tokenizer import split_highlighted

NO_EVIDENCE = "no_evidence"
NOT_FOUND = "not_found"


class TextExplanation(msgspec.Struct, frozen=True, omit_defaults=True):
    """A text's predicted class, and the words that determine it.

    Attributes
    ----------
    text : str
        The input.
    label : class label or None
        None if the model knows no word of the text.
    margin : float
        The score of `label` minus that of the runner-up class. It is not a probability.
    pertinent_positives : list of str
        Words of the text that alone yield `label`, the strongest first.
    pertinent_negatives : dict
        Maps another class to absent words that would change the prediction to it.
    no_explanation : {"no_evidence", "not_found"} or None
        Why `pertinent_positives` is empty.
    """

    text: str
    label: Any
    margin: float
    pertinent_positives: list[str]
    pertinent_negatives: dict[Any, list[str]]
    no_explanation: str | None = None

    @property
    def pieces(self) -> list[tuple[str, bool]]:
        """The complete text as consecutive `(piece, is_pertinent_positive)` pairs."""
        return list(split_highlighted(self.text, self.pertinent_positives))
