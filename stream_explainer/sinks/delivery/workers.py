"""One delivery thread per server, so that a slow server blocks neither the daemon nor another server."""

import logging
import math
import threading
import time
from collections.abc import Callable, Sequence
from typing import Protocol

import httpx
import msgspec

from stream_explainer.incidents.events import Event
from stream_explainer.sinks.delivery.http_endpoint import format_http_error
from stream_explainer.sinks.delivery.incident_store import IncidentStore

log = logging.getLogger(__name__)

_IDLE_POLL_SECONDS = 1.0
_MIN_BATCH_DELAY_SECONDS = 0.1
_MAX_BACKOFF_SECONDS = 5.0
_LOG_INTERVAL_SECONDS = 60.0
_CLOSE_TIMEOUT_SECONDS = 3.0


class DeliveryTarget(Protocol):
    """One server, with the incidents to deliver to it and their delivery state."""

    client: httpx.Client
    store: IncidentStore

    def sync_incidents(self) -> bool:
        """Send the writes that are due, and return whether more are pending. An exception causes a retry."""


class DeliveryWorkerPool:
    """A `Sink` that runs a thread for each of `targets`, and calls `on_failure` for each failed attempt."""

    def __init__(self, targets: Sequence[DeliveryTarget], on_failure: Callable[[], None]) -> None:
        self._workers = [_DeliveryWorker(target, on_failure) for target in targets]
        for worker in self._workers:
            worker.start()

    def restore_incidents(self, open_events: Sequence[Event]) -> None:
        """Replace the open incidents in each target's store with those of `open_events`."""
        for worker in self._workers:
            worker.target.store.restore_incidents(open_events)
            worker.wakeup.set()

    def publish_events(self, events: Sequence[Event]) -> None:
        """Apply `events` to each target's store, and wake its thread."""
        for worker in self._workers:
            worker.target.store.publish_events(events)
            worker.wakeup.set()

    def close(self) -> None:
        """Let the threads flush their pending writes, for `_CLOSE_TIMEOUT_SECONDS` in total."""
        deadline = time.monotonic() + _CLOSE_TIMEOUT_SECONDS
        for worker in self._workers:
            worker.closing.set()
            worker.wakeup.set()
        for worker in self._workers:
            worker.join(max(0, deadline - time.monotonic()))


class _DeliveryWorker(threading.Thread):
    def __init__(self, target: DeliveryTarget, on_failure: Callable[[], None]) -> None:
        super().__init__(name="delivery", daemon=True)
        self.target, self._on_failure = target, on_failure
        self.wakeup, self.closing = threading.Event(), threading.Event()
        self._failure_count, self._logged_at = 0, -math.inf

    def run(self) -> None:
        with self.target.client:
            while not self.closing.is_set():
                self.wakeup.clear()
                cpu_start = time.thread_time()
                if self._attempt_sync():
                    continue
                if self._failure_count:
                    self.closing.wait(min(self._failure_count, _MAX_BACKOFF_SECONDS))
                    continue
                # A duty cycle of at most 20% leaves the GIL to the pipeline during an alert storm.
                self.closing.wait(max(_MIN_BATCH_DELAY_SECONDS, 4 * (time.thread_time() - cpu_start)))
                self.wakeup.wait(_IDLE_POLL_SECONDS)
            while self._attempt_sync():
                pass

    def _attempt_sync(self) -> bool:
        """Call `sync_incidents` once. Return True if it succeeded and more writes are pending."""
        url = str(self.target.client.base_url)
        try:
            has_pending = self.target.sync_incidents()
        except Exception as error:  # the thread must survive any error to send the next alert
            self._on_failure()
            self._failure_count += 1
            if time.monotonic() - self._logged_at > _LOG_INTERVAL_SECONDS:
                self._logged_at = time.monotonic()
                log.warning(
                    "Cannot write to a sink; will retry",
                    extra={"url": url, "error": format_http_error(error)},
                    exc_info=not isinstance(error, httpx.HTTPError | msgspec.DecodeError),
                )
            return False
        if self._failure_count:
            log.info("A sink accepts writes again", extra={"url": url, "failures": self._failure_count})
        self._failure_count = 0
        return has_pending
