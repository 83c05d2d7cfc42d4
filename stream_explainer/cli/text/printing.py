"""Terminal rendering of texts and their explanations."""

import json
from typing import Any

import msgspec

from stream_explainer.cli.terminal import apply_style, escape_control_characters, is_colour_enabled
from stream_explainer.text.explanation import TextExplanation
from stream_explainer.text.tokenizer import split_highlighted

_INDENT = " " * 4


def format_json_line(value: Any) -> str:
    """Return `value` as one line of ASCII JSON, so that no text can inject terminal control sequences."""
    return json.dumps(msgspec.to_builtins(value), separators=(",", ":")) + "\n"


def highlight_words(text: str, words: list[str]) -> str:
    """Return `text` with `words` highlighted, on one line so that it cannot imitate other output lines."""
    line = text.replace("\n", " ")
    if not is_colour_enabled:
        return escape_control_characters(line)
    return "".join(
        apply_style(segment, "bold black on yellow" if is_highlighted else "none")
        for segment, is_highlighted in split_highlighted(line, words)
    )


def print_explanation(explanation: TextExplanation) -> None:
    """Print the text of `explanation`, its label, and its pertinent positives and negatives."""
    lines = [highlight_words(explanation.text, explanation.pertinent_positives)]
    if explanation.label is None:
        lines.append(apply_style(f"{_INDENT}no evidence: the model knows none of these words", "yellow"))
    else:
        words = ", ".join(explanation.pertinent_positives)
        reason = f"because of: {words}" if words else "but no evidence: the words favour no class"
        label = apply_style(explanation.label, "bold")
        lines.append(
            f"{_INDENT}{label} (margin {explanation.margin:.2f}) {escape_control_characters(reason)}"
        )
    for label, absent_words in explanation.pertinent_negatives.items():
        lines.append(apply_style(f"{_INDENT}would be {label} with: {', '.join(absent_words)}", "dim"))
    print("\n".join(lines))
