"""A bounded queue of explanations that are too slow to wait for, computed on an executor."""

from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future

from stream_explainer.explain.counterfactual import Counterfactual
from stream_explainer.incidents.classified_windows import ClassifiedWindows

type ExplainFunction = Callable[[ClassifiedWindows, int], Counterfactual | str]
"""Explains the window at a row, or returns the code for why it cannot."""


class ExplanationQueue:
    """Holds one request a node and `max_size` in all. Dropped requests are added to `result_counts`."""

    def __init__(self, executor: Executor, max_size: int, result_counts: Counter[str]) -> None:
        self._executor, self._max_size, self._result_counts = executor, max_size, result_counts
        self._requests: dict[str, tuple[ClassifiedWindows, Future[Counterfactual | str]]] = {}

    def submit_request(self, classified: ClassifiedWindows, row: int, explain: ExplainFunction) -> None:
        """Queue the window at `row`. If the queue is full, the incident's next window must ask again."""
        node = classified.windows.nodes[row]
        if node in self._requests:
            return
        if len(self._requests) >= self._max_size:
            self._result_counts["dropped"] += 1
            return
        window = classified.copy_row(row)
        self._requests[node] = window, self._executor.submit(explain, window, 0)

    def collect_results(self) -> Iterator[tuple[ClassifiedWindows, Counterfactual | str]]:
        """Remove the finished requests, and yield the single window and the result of each."""
        for node in [node for node, (_, future) in self._requests.items() if future.done()]:
            window, future = self._requests.pop(node)
            yield window, future.result()
