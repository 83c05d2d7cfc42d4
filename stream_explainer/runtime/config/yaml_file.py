"""A YAML reader for config files. It rejects duplicate keys and does not infer the types of scalars."""

import re
from pathlib import Path
from typing import Any

import yaml

from stream_explainer.errors import UserError
from stream_explainer.settings import read_text_file

_MAX_NODE_COUNT = 100_000
_MERGE_TAG = "tag:yaml.org,2002:merge"


class _StringScalarLoader(yaml.SafeLoader):
    """Loads scalars as strings, for the field's type to convert. YAML 1.1 loads `010` as 8, `no` as false."""

    yaml_implicit_resolvers = {
        first_character: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first_character, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


# Number formats that msgspec does not convert from a string: 20_000 and .5
_StringScalarLoader.add_implicit_resolver(
    "tag:yaml.org,2002:int", re.compile(r"[1-9]\d*(_\d{3})+$"), list("123456789")
)
_StringScalarLoader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"\.\d+$"), ["."])


def read_yaml(path: Path) -> Any:
    """Return the single YAML document at `path`, or None if it is empty. Raises `UserError` if invalid."""
    try:
        loader = _StringScalarLoader(read_text_file(path, "the config"))
        root = loader.get_single_node()
        if root is not None:
            _validate_nodes(root, path)
        return root and loader.construct_document(root)
    except UserError:
        raise
    except (yaml.YAMLError, RecursionError, ValueError, LookupError, AttributeError) as error:
        # PyYAML's message is not shown because it quotes the line, which may contain a password.
        mark = getattr(error, "problem_mark", None)
        location = f" at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        raise UserError(
            f"{path} is not valid YAML{location}. Indent with spaces, and quote special characters."
        ) from None


def _validate_nodes(root: yaml.Node, path: Path) -> None:
    """Raise `UserError` on a duplicate key, or if aliases expand `root` beyond `_MAX_NODE_COUNT` nodes."""
    nodes = [root]
    for node in nodes:
        if len(nodes) > _MAX_NODE_COUNT:
            raise UserError(
                f"{path} has more than {_MAX_NODE_COUNT:,} values. Does an alias refer to itself?"
            )
        if isinstance(node, yaml.SequenceNode):
            nodes += node.value
        elif isinstance(node, yaml.MappingNode):
            line_by_key: dict[str, int] = {}
            for key, value in node.value:
                line_number = key.start_mark.line + 1
                if isinstance(key, yaml.ScalarNode) and key.tag != _MERGE_TAG:
                    if key.value in line_by_key:
                        raise UserError(
                            f"{path} sets {key.value} twice, on lines {line_by_key[key.value]} and "
                            f"{line_number}. Remove one."
                        )
                    line_by_key[key.value] = line_number
                nodes += [key, value]
