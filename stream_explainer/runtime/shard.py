"""One shard of the cluster in the daemon: its source, its pipeline and its checkpoints."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from stream_explainer.incidents.events import Event
from stream_explainer.pipeline.pipeline import Pipeline
from stream_explainer.runtime.kafka.group.checkpoints import BatchSource, Checkpointer
from stream_explainer.sinks.dead_letters import DeadLetterWriter
from stream_explainer.telemetry.batch import Batch, Rejection
from stream_explainer.text.messages import TextEvent

_MAX_EVENTS_PER_YIELD = 200  # the first events of a storm need not wait for the last


@dataclass
class Shard:
    """A dry run has no `checkpointer` and no `dead_letters`."""

    source: BatchSource
    pipeline: Pipeline
    checkpointer: Checkpointer | None
    dead_letters: DeadLetterWriter | None
    text_counts: Counter[str | None]  # by class
    unprocessed: Batch | None = None  # already read, so nothing may be committed until it has been processed

    @property
    def is_blocked(self) -> bool:
        """Whether reading has paused because the output topic takes no events."""
        return bool(self.checkpointer and self.checkpointer.is_full)

    def finish_checkpoints(self, deadline: float) -> bool:
        """Make a last checkpoint. Return False if that is not possible by the monotonic time `deadline`."""
        if not self.checkpointer:
            return True
        # The one in progress, then one that covers everything.
        return not self.unprocessed and all(self.checkpointer.complete_checkpoint(deadline) for _ in range(2))

    def process_next_batch(self, wait_ms: int) -> Iterator[list[Event]]:
        """Wait up to `wait_ms` for a batch, and yield its events once they are queued for the output topic.

        If the schema registry is down this raises, and the next call retries the same batch.
        """
        if not self.unprocessed and not self.is_blocked:
            self.unprocessed = self.source.poll_batch(wait_ms)
        batch = self.unprocessed
        events: list[Event] = []
        for output in self.pipeline.process_batch(batch) if batch else ():
            if isinstance(output, Event):
                events.append(output)
            elif isinstance(output, TextEvent):
                self.text_counts[output.label] += 1
                if self.checkpointer:
                    self.checkpointer.publish_text(output)
            elif isinstance(output, Rejection) and self.dead_letters:
                self.dead_letters.send_rejection(output)
            if len(events) == _MAX_EVENTS_PER_YIELD:
                yield self._publish_events(events)
                events = []
        self.unprocessed = None
        if events:
            yield self._publish_events(events)
        if self.checkpointer:
            self.checkpointer.advance_checkpoint(batch.compute_size_bytes() if batch else 0)
        else:  # frees the source's index of offsets, as a checkpoint would
            self.source.build_commits(self.pipeline.get_replay_start_us())
        if self.dead_letters:
            self.dead_letters.collect_results()

    def _publish_events(self, events: list[Event]) -> list[Event]:
        if self.checkpointer:
            self.checkpointer.publish_events(events)
        return events
