"""The `incidents` section of config.yaml: when incidents open and resolve, and their severity."""

from stream_explainer.detection.predictions import DEFAULT_OPEN_AFTER, UNKNOWN
from stream_explainer.incidents.events import SILENT, Severity
from stream_explainer.settings import ConfigSection, DurationSeconds, PositiveInt

_MAX_STEPS_PER_EVENT = 25_000


class IncidentConfig(ConfigSection, frozen=True):
    """`open_after` and `resolve_after` count consecutive windows."""

    open_after: PositiveInt = DEFAULT_OPEN_AFTER
    resolve_after: PositiveInt = 2
    forget_after_seconds: DurationSeconds = 86_400
    severity: dict[str, Severity] = {}
    max_metrics: PositiveInt = 10
    explanation_seconds: DurationSeconds = 10  # these two apply to a site's own model only
    explanation_queue: PositiveInt = 16

    def compute_max_metrics(self, step_count: int) -> int:
        """Return the most metrics in an explanation of a window of `step_count` steps.

        An event has two series for each, and must fit in Kafka's default limit of 1 MiB.

        >>> IncidentConfig().compute_max_metrics(45), IncidentConfig().compute_max_metrics(4500)
        (10, 5)
        """
        return min(self.max_metrics, max(1, _MAX_STEPS_PER_EVENT // step_count))

    def get_severity(self, label: str) -> Severity:
        """Return the severity of an incident with `label`, which is matched in any letter case."""
        configured = {name.lower(): severity for name, severity in self.severity.items()}
        # A new application can cause `unknown`, and maintenance `silent`, so neither pages by default.
        return configured.get(label.lower(), "warning" if label in (UNKNOWN, SILENT) else "critical")
