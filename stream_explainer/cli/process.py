"""Process-wide settings and top-level error handling for every command."""

import gc
import os
import sys
from collections.abc import Callable

from stream_explainer.errors import UserError
lazy from stream_explainer.cli.terminal import escape_control_characters


def run_application(application: Callable[[], object]) -> None:
    """Configure the process and call `application`. On a `UserError`, print it and exit with status 2."""
    # The arrays are small, so a BLAS thread pool would only take CPU time from the Kafka client.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]  # for an ASCII locale
    # A batch allocates thousands of short-lived records, and the default threshold would collect repeatedly.
    gc.set_threshold(100_000)
    try:
        application()
    except UserError as error:
        print(f"Error: {escape_control_characters(str(error))}", file=sys.stderr)
        sys.exit(2)
