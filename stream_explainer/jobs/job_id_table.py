"""A bounded mapping from hashed job codes to job ids."""

import threading
from collections import OrderedDict


class JobIdTable:
    """A thread-safe table that evicts the least recently stored entries.

    It holds at most `max_entries` ids, with at most `max_characters` characters in total.
    """

    def __init__(self, max_entries: int, max_characters: int) -> None:
        self._max_entries, self._max_characters = max_entries, max_characters
        self._job_ids: OrderedDict[int, str] = OrderedDict()
        self._character_count = 0
        self._lock = threading.Lock()

    def store_job_id(self, job_code: int, job_id: str) -> None:
        """Map `job_code` to `job_id`, and make it the last entry to be evicted."""
        with self._lock:
            self._character_count += len(job_id) - len(self._job_ids.get(job_code, ""))
            self._job_ids[job_code] = job_id
            self._job_ids.move_to_end(job_code)
            while len(self._job_ids) > self._max_entries or self._character_count > self._max_characters:
                self._character_count -= len(self._job_ids.popitem(last=False)[1])

    def find_job_id(self, job_code: int) -> str | None:
        """Return the id of `job_code`, or None if it was never stored or has been evicted."""
        return self._job_ids.get(job_code)
