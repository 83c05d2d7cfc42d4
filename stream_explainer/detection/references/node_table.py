"""The state of all nodes, by name, with its snapshot format."""

from collections.abc import Sequence
from compression import zstd

import msgspec
import numpy as np

from stream_explainer.detection.references.constants import EVICTION_US
from stream_explainer.detection.references.retained_window import resample_steps
from stream_explainer.detection.references.state import COLUMN_FIELDS, GROWTH_FIELDS, NEVER, ReferenceState
from stream_explainer.jobs.job_codes import export_job_ids, import_job_ids

_FORMAT_VERSION = 1


class _ReferenceSnapshot(msgspec.Struct):
    """The stored form. Field names, here and in `ReferenceState`, are part of the format."""

    version: int
    latest_start_us: int
    nodes: list[str]
    metrics: list[str]
    growth_metrics: list[str]
    retained_steps: int
    job_ids: list[str]
    arrays: dict[str, bytes]


class NodeTable:
    """Rows of `ReferenceState` for the metrics `names`, of which `growth_names` have growth rings."""

    def __init__(self, names: Sequence[str], growth_names: Sequence[str], retained_steps: int) -> None:
        self._names, self._growth_names = list(names), list(growth_names)
        self._retained_steps = retained_steps
        self._rows: dict[str, int] = {}
        self._latest_start_us = int(NEVER)
        self.state = self._create_empty_state(0)
        """Rows beyond `len(self)` are spare capacity."""

    def __len__(self) -> int:
        return len(self._rows)

    def find_rows(self, nodes: Sequence[str]) -> np.ndarray:
        """Return the row of each of `nodes`, adding empty rows for new ones."""
        used_count = len(self._rows)
        rows = np.array([self._rows.setdefault(node, len(self._rows)) for node in nodes], np.intp)
        if len(self._rows) > len(self.state.job):
            grown, used = self._create_empty_state(len(self._rows) + used_count // 4), np.arange(used_count)
            grown.assign_rows(used, self.state.select_rows(used))
            self.state = grown
        return rows

    def advance_time(self, start_us: int, hop_us: int) -> None:
        """Evict the nodes absent for `EVICTION_US`. A gap in the whole feed counts as one hop."""
        if start_us == self._latest_start_us:
            return
        is_later, self._latest_start_us = start_us > self._latest_start_us, start_us
        absent_us = self.state.absent_us[: len(self)]
        absent_us += hop_us * is_later
        if (absent_us > EVICTION_US).any():
            retained = np.flatnonzero(absent_us <= EVICTION_US)
            nodes = list(self._rows)
            self._rows = {nodes[old_row]: row for row, old_row in enumerate(retained)}
            self.state = self.state.select_rows(retained)

    def create_snapshot(self) -> bytes:
        """Serialize the table. Equal states give equal bytes, whatever order the nodes arrived in."""
        nodes = sorted(self._rows)
        state = self.state.select_rows(self.find_rows(nodes))
        snapshot = _ReferenceSnapshot(
            _FORMAT_VERSION,
            self._latest_start_us,
            nodes,
            self._names,
            self._growth_names,
            self._retained_steps,
            export_job_ids(np.concatenate([state.job, state.retained_job])),
            {name: _split_byte_planes(array) for name, array in vars(state).items()},
        )
        return zstd.compress(msgspec.msgpack.encode(snapshot), level=1)

    def restore_snapshot(self, data: bytes) -> None:
        """Add the nodes of a snapshot, matching metrics by name. Of two states of a node, the later stays.

        Raises ValueError, and changes nothing, if `data` is not a snapshot.
        """
        snapshot, stored = _decode_snapshot(data)
        state = self._create_empty_state(len(snapshot.nodes))
        stored.retained_codes = resample_steps(stored.retained_codes, self._retained_steps)
        columns = _match_names(self._names, snapshot.metrics)
        growth_columns = _match_names(self._growth_names, snapshot.growth_metrics)
        for name, array in vars(state).items():
            if name in COLUMN_FIELDS | GROWTH_FIELDS:
                targets, sources = columns if name in COLUMN_FIELDS else growth_columns
                array[..., targets] = getattr(stored, name)[..., sources]
            else:
                array[:] = getattr(stored, name)
        import_job_ids(snapshot.job_ids)
        rows = self.find_rows(snapshot.nodes)
        is_newer = state.last_start_us >= self.state.last_start_us[rows]
        self.state.assign_rows(rows[is_newer], state.select_rows(is_newer))
        self._latest_start_us = max(self._latest_start_us, snapshot.latest_start_us)

    def _create_empty_state(self, node_count: int) -> ReferenceState:
        return ReferenceState.create_empty_state(
            node_count, len(self._names), len(self._growth_names), self._retained_steps
        )


def _decode_snapshot(data: bytes) -> tuple[_ReferenceSnapshot, ReferenceState]:
    try:
        snapshot = msgspec.msgpack.decode(zstd.decompress(data), type=_ReferenceSnapshot)
        if snapshot.version != _FORMAT_VERSION or snapshot.retained_steps < 1:
            raise ValueError(
                f"version must be {_FORMAT_VERSION} and retained_steps positive, "
                f"got {snapshot.version} and {snapshot.retained_steps}"
            )
        template = ReferenceState.create_empty_state(
            0, len(snapshot.metrics), len(snapshot.growth_metrics), snapshot.retained_steps
        )
        arrays = {
            name: _join_byte_planes(
                snapshot.arrays[name], array.dtype, (len(snapshot.nodes), *array.shape[1:])
            )
            for name, array in vars(template).items()
        }
    except (zstd.ZstdError, msgspec.DecodeError, KeyError, ValueError) as error:
        raise ValueError(f"the {len(data)} bytes are not a reference detector's snapshot: {error}") from error
    return snapshot, ReferenceState(**arrays)


def _match_names(names: list[str], stored_names: list[str]) -> tuple[list[int], list[int]]:
    """Return the indices, in each list, of the names that both have."""
    stored = {name: index for index, name in enumerate(stored_names)}
    targets = [index for index, name in enumerate(names) if name in stored]
    return targets, [stored[names[index]] for index in targets]


def _split_byte_planes(array: np.ndarray) -> bytes:
    """Return all first bytes of the elements, then all second bytes, and so on, which compresses better."""
    return np.ascontiguousarray(array).reshape(-1, 1).view(np.uint8).T.tobytes()


def _join_byte_planes(data: bytes, dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
    planes = np.frombuffer(data, np.uint8).reshape(dtype.itemsize, len(data) // dtype.itemsize)
    return np.frombuffer(planes.T.tobytes(), dtype).reshape(shape)
