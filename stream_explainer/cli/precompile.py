"""Compilation of the slowest kernel in a subprocess, while a first run imports and compiles the others."""

import subprocess
import sys

_PROGRAM = """
import gc
gc.disable()
from stream_explainer.explain.compiled.compiled_search import compile_search
compile_search()
"""


def start_search_compilation() -> subprocess.Popen[bytes]:
    """Start a process that writes the search kernel to Numba's cache, or exits if it is already cached.

    Wait for the process before the first explanation.
    """
    return subprocess.Popen([sys.executable, "-P", "-c", _PROGRAM], stderr=subprocess.DEVNULL)
