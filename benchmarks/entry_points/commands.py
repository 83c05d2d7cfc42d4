"""Benchmarks of the commands that read files."""

from benchmarks.cost import measure_command
from benchmarks.entry_points import inputs
from benchmarks.training_scale import START_SECONDS

_FILE_COMMANDS = {
    "train": "train csv -o novelty.sem",
    "train --labels": "train csv --labels labels.csv -o model.sem",
    **{
        f"train --detector {name}": f"train csv --labels labels.csv --detector {name} -o {name}.sem"
        for name in ("forest", "logistic", "autoencoder")
    },
    "replay": "replay csv --model model.sem",
    "replay --json": "replay csv --model model.sem --json",
    "replay --verdicts": "replay csv --model model.sem --verdicts",
    "replay --report": "replay csv --model model.sem --report page.html",
    "evaluate": "evaluate csv --model model.sem --labels labels.csv",
    "evaluate --model --model": "evaluate csv --model model.sem --model novelty.sem --windows 0",
    "feedback --data": (
        f"feedback --node cn0001 --from {START_SECONDS} --to {START_SECONDS + 300} --name odd --data csv"
    ),
    "doctor --node-map": "doctor --node-map csv",
}
_TEXT_COMMANDS = {
    "text train": "text train texts.csv -o text.sem",
    "text explain TEXT": "text explain --model text.sem one",
    "text explain --input": "text explain --model text.sem --input texts.csv",
    "text explain --input --json": "text explain --model text.sem --input texts.csv --json",
    "text report": "text report --model text.sem texts.csv",
}


def measure_file_commands(directory, node_count):
    """Yield (name, usage) of each telemetry command, on a history of `node_count` nodes."""
    inputs.write_history(directory, node_count)
    return _measure_commands(directory, _FILE_COMMANDS)


def measure_text_commands(directory, text_count):
    """Yield (name, usage) of each text command, on `text_count` texts."""
    inputs.write_texts(directory / "texts.csv", text_count)
    return _measure_commands(directory, _TEXT_COMMANDS)


def _measure_commands(directory, command_lines):
    return (
        (name, measure_command(directory, *command_line.split()))
        for name, command_line in command_lines.items()
    )
