"""The conditions under which an open incident fires an alert."""

from stream_explainer.sinks.base import SinkContext
from stream_explainer.sinks.delivery.incident_store import IncidentSnapshot


class AlertPolicy:
    """Delays alerts during a backlog, and silence alerts until the feed's state is stable.

    `backlog_wait_seconds` is the maximum delay that a backlog causes, and `silence_wait_seconds` is the
    debounce interval of silences. Each `now` parameter is wall time in epoch seconds.
    """

    def __init__(
        self, context: SinkContext, backlog_wait_seconds: float, silence_wait_seconds: float
    ) -> None:
        self._context = context
        self._backlog_wait_seconds, self._silence_wait_seconds = backlog_wait_seconds, silence_wait_seconds
        self.feed_stopped = False
        self._in_backlog = True
        self._feed_changed_at: float | None = None  # wall time of the last change of `feed_stopped`

    def update_state(self, now: float) -> None:
        """Sample the daemon's backlog and feed state. The other methods use this sample."""
        self._in_backlog = self._context.in_backlog()
        feed_stopped = self._context.feed_stopped()
        if feed_stopped != self.feed_stopped or self._feed_changed_at is None:
            self.feed_stopped, self._feed_changed_at = feed_stopped, now

    def is_feed_stable(self, now: float) -> bool:
        """Return whether `feed_stopped` has been constant for `silence_wait_seconds`.

        Nodes time out and resume over several seconds, so an earlier sample may show a partial outage.
        """
        return self._feed_changed_at is not None and now - self._feed_changed_at >= self._silence_wait_seconds

    def allows_alert(self, incident: IncidentSnapshot, now: float) -> bool:
        """Return whether the open `incident` may fire an alert at `now`."""
        age_seconds = now - incident.received_at
        # A daemon that catches up soon reads the resolution of an old incident. An incident that is still
        # open `receive_delay_seconds` after its receipt was open at that wall time, whatever the lag.
        if self._in_backlog and age_seconds < min(incident.receive_delay_seconds, self._backlog_wait_seconds):
            return False
        if incident.is_silence:
            is_feed_running = not self.feed_stopped and self.is_feed_stable(now)
            return is_feed_running and age_seconds >= self._silence_wait_seconds
        return True
