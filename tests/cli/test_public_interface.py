"""Released commands, arguments, flags and config keys still exist. New ones may be added."""

import json
from pathlib import Path

import pytest

from tests.cli.public_interface import describe_commands, list_config_keys

RELEASED_INTERFACE = json.loads(Path(__file__).with_name("released_interface.json").read_text())


@pytest.mark.parametrize("command_path", RELEASED_INTERFACE["commands"])
def test_command_keeps_released_parameters(command_path):
    expected = RELEASED_INTERFACE["commands"][command_path]
    actual = describe_commands()[command_path]
    assert {key: actual.get(key) for key in expected} == expected
    # A new required parameter would break existing invocations.
    assert [key for key in actual.keys() - expected.keys() if actual[key]["required"]] == []


def test_config_keeps_released_keys():
    assert set(RELEASED_INTERFACE["config_keys"]) - set(list_config_keys()) == set()
