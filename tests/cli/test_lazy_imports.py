"""Help and the library's top level do not import dependencies that they do not use."""

import subprocess
import sys

import pytest

from tests.cli.public_interface import describe_commands

HELP_PROGRAM = """
import contextlib, io, sys
from stream_explainer.cli.main import main

for arguments in {argument_lists!r}:
    sys.argv[1:] = arguments
    with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO())):
        try:
            main()
        except SystemExit as error:
            assert error.code == 0, arguments
"""


def list_loaded_modules(program):
    result = subprocess.run(
        [sys.executable, "-c", f"{program}\nimport sys; print(*sys.modules)"], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return set(result.stdout.split())


def test_help_imports_no_heavy_dependency():
    argument_lists = [[*command_path.split()[1:], "--help"] for command_path in describe_commands()]
    modules = list_loaded_modules(HELP_PROGRAM.format(argument_lists=[*argument_lists, ["--version"]]))
    assert modules & {"numpy", "numba", "sklearn", "scipy", "kafka", "polars", "httpx"} == set()


def test_library_imports_no_network_dependency():
    # Reading each name resolves its lazy import.
    program = "import stream_explainer as package; [getattr(package, name) for name in package.__all__]"
    modules = list_loaded_modules(program)
    assert "sklearn" in modules
    assert modules & {"kafka", "httpx", "prometheus_client", "jinja2", "http.server"} == set()


@pytest.mark.parametrize("module", ["demo", "run"])
def test_command_module_defers_heavy_imports(module):
    """`demo` must start its compiler, and `run` install its signal handlers, before the slow imports."""
    assert "numpy" not in list_loaded_modules(f"import stream_explainer.cli.{module}")
