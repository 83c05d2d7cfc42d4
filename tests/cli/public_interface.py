"""The public commands and config keys, as data.

As a script, it prints the golden file `released_interface.json` for the `stream_explainer` on `PYTHONPATH`.
Regenerate that file only from a released commit.
"""

import json
import re

import msgspec
import typer

from stream_explainer.cli.main import app
from stream_explainer.runtime.config import Config


def describe_parameter(parameter):
    """Return the properties of a Typer parameter that a caller depends on, other than its name."""
    description = {
        "type": re.sub(r"\w+\.|<class '|'>", "", str(parameter.type_descriptor.annotation)),
        "default": parameter.default,
        "required": parameter.required,
    }
    bounds = {"min": parameter.min, "max": parameter.max}
    return description | {key: value for key, value in bounds.items() if value is not None}


def describe_commands(command=None, command_path="stream-explainer"):
    """Return `{command path: {flag or argument: description}}` for `command` and its subcommands.

    Each spelling of a flag is one key. An argument's key is its position and its metavar.
    """
    command = command or typer.main.get_command(app)
    arguments = [parameter for parameter in command.params if parameter.param_type_name == "argument"]
    parameters = {f"{index}:{argument.metavar}": argument for index, argument in enumerate(arguments)}
    for option in command.params:
        if option not in arguments:
            parameters |= dict.fromkeys([*option.opts, *option.secondary_opts], option)
    descriptions = {command_path: {key: describe_parameter(value) for key, value in parameters.items()}}
    for name, subcommand in getattr(command, "commands", {}).items():
        descriptions |= describe_commands(subcommand, f"{command_path} {name}")
    return descriptions


def list_config_keys(type_info=None, prefix=""):
    """Return the sorted, dotted path of every key under `type_info`, by default that of `Config`."""
    match type_info or msgspec.inspect.type_info(Config):
        case msgspec.inspect.StructType(fields=fields):
            keys = {prefix + field.encode_name for field in fields}
            children = [(field.type, f"{prefix}{field.encode_name}.") for field in fields]
        case msgspec.inspect.UnionType(types=member_types):
            keys, children = set(), [(member_type, prefix) for member_type in member_types]
        case (
            msgspec.inspect.CollectionType(item_type=inner_type)
            | msgspec.inspect.DictType(value_type=inner_type)
            | msgspec.inspect.Metadata(type=inner_type)
        ):
            keys, children = set(), [(inner_type, prefix)]
        case _:
            return []
    return sorted(keys.union(*(list_config_keys(*child) for child in children)))


if __name__ == "__main__":
    print(json.dumps({"commands": describe_commands(), "config_keys": list_config_keys()}, indent=1))
