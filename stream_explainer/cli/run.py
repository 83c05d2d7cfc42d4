"""`stream-explainer run` and `rekey`.

The imports are lazy so that the signal handlers are installed first, and a stop during start-up is clean.
"""

import signal
import threading
from pathlib import Path

lazy from stream_explainer.runtime.config import load_config
lazy from stream_explainer.runtime.daemon import Daemon
lazy from stream_explainer.runtime.logs import configure_logging
lazy from stream_explainer.runtime.rekey_service import RekeyService


def run_daemon(config_path: Path, dry_run: bool) -> None:
    """Run the daemon until SIGTERM or SIGINT. With `dry_run` it writes to no topic and sends no alert."""
    stop_event = _install_stop_handlers()
    configure_logging()
    Daemon(load_config(config_path), dry_run, stop_event).run()


def run_rekey_service(config_path: Path) -> None:
    """Run the rekey service of the config at `config_path` until SIGTERM or SIGINT."""
    stop_event = _install_stop_handlers()
    configure_logging()
    RekeyService(load_config(config_path), stop_event).run()


def _install_stop_handlers() -> threading.Event:
    """Return an event that SIGTERM and SIGINT set."""
    stop_event = threading.Event()
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, lambda *_: stop_event.set())
    return stop_event
