"""Classification of nodes into types by core count, memory size and the samplers that they run.

The list of metrics is not used, because a kernel upgrade or a renamed interface changes it.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import repeat
from typing import Annotated, NamedTuple

import msgspec
import numpy as np

from stream_explainer.telemetry.batch import Rows
from stream_explainer.telemetry.name_resolution import get_core_family, strip_sampler

# Separates 48 from 64 cores and 192 from 256 GiB, but tolerates the loss of one core or DIMM.
_MAX_LOG_RATIO = math.log(1.3)
_CAPACITY_METRICS = ("cores_up", "MemTotal")
_MAX_CAPACITY = 1e30
_MAX_SAMPLERS = 63  # the bits of a non-negative int64
_MIN_TYPE_FRACTION = 0.05  # of the nodes with the same hardware, for those that lack a sampler to be a type
_Capacity = Annotated[float, msgspec.Meta(ge=0, lt=_MAX_CAPACITY)]


class Hardware(msgspec.Struct, frozen=True, order=True):
    """A node's core count and memory size in KiB. 0 means unknown."""

    cores: _Capacity = 0
    memory_kb: _Capacity = 0

    def __str__(self) -> str:
        """
        >>> str(Hardware(128, 263_000_000))
        '128 cores, 251 GiB'
        """
        parts = {f"{self.cores:.0f} cores": self.cores, f"{self.memory_kb / 2**20:.0f} GiB": self.memory_kb}
        return ", ".join(text for text, value in parts.items() if value) or "unknown hardware"

    def compute_log_ratios(self, other: Hardware) -> list[float]:
        """Return the absolute log ratio to `other` of each field that is known in both."""
        pairs = zip(msgspec.structs.astuple(self), msgspec.structs.astuple(other), strict=True)
        return [abs(math.log(left / right)) for left, right in pairs if left and right]

    def is_compatible_with(self, other: Hardware) -> bool:
        """Return whether every field that is known in both is within a factor of 1.3 of `other`'s."""
        return max(self.compute_log_ratios(other), default=0) < _MAX_LOG_RATIO


class NodeAttributes(NamedTuple):
    """The attributes that determine a node's type."""

    hardware: Hardware
    samplers: frozenset[str]


class NodeType(msgspec.Struct, frozen=True):
    """The hardware that a model was trained on, and the names of its training nodes."""

    hardware: Hardware
    nodes: frozenset[str] = frozenset()


class NodeInventory:
    """Each node's most recently reported hardware and every sampler that it has sent.

    A node's slot is its index in `names`. The caller clears `changed_slots` after reading it.
    """

    def __init__(self) -> None:
        self.slots: dict[str, int] = {}
        self.names: list[str] = []
        self.changed_slots: set[int] = set()
        # Per slot: the values of _CAPACITY_METRICS, then the number of cores that have their own columns.
        self._capacities = np.zeros((0, len(_CAPACITY_METRICS) + 1))
        self._sampler_masks = np.zeros(0, np.int64)
        self._sampler_bits: dict[str, int] = {}
        self._get_column_summary = lru_cache(4096)(self._summarize_columns)
        self._get_samplers = lru_cache(4096)(self._decode_sampler_mask)

    def __len__(self) -> int:
        return len(self.names)

    def add_rows(self, rows: Rows) -> np.ndarray:
        """Update the inventory from `rows`, and return each row's slot as int64 of shape (rows,)."""
        slots = np.fromiter(map(self.slots.get, rows.nodes, repeat(-1)), np.int64, len(rows))
        for row in np.flatnonzero(slots < 0).tolist():
            slots[row] = self.slots.setdefault(rows.nodes[row], len(self.names))
            if slots[row] == len(self.names):
                self.names.append(rows.nodes[row])
                self.changed_slots.add(len(self.names) - 1)
        if len(self) > len(self._sampler_masks):
            self._capacities = np.pad(self._capacities, ((0, len(self)), (0, 0)))
            self._sampler_masks = np.pad(self._sampler_masks, (0, len(self)))
        mask, capacity_columns, core_count = self._get_column_summary(rows.columns)
        if len(changed := slots[self._sampler_masks[slots] & mask != mask]):
            self._sampler_masks[changed] |= mask
            self.changed_slots.update(changed.tolist())
        capacities = {index: rows.values[:, column] for index, column in capacity_columns.items()}
        if core_count > 1:
            capacities[len(_CAPACITY_METRICS)] = np.full(len(rows), core_count)
        for index, values in capacities.items():
            is_valid = (values > 0) & (values < _MAX_CAPACITY)
            if len(changed := slots[is_valid & (values != self._capacities[slots, index])]):
                self._capacities[slots[is_valid], index] = values[is_valid]
                self.changed_slots.update(changed.tolist())
        return slots

    def get_attributes(self, slot: int) -> NodeAttributes:
        """Return the attributes of the node in `slot`."""
        reported_cores, memory_kb, counted_cores = self._capacities[slot].tolist()
        samplers = self._get_samplers(int(self._sampler_masks[slot]))
        return NodeAttributes(Hardware(reported_cores or counted_cores, memory_kb), samplers)

    def get_all_attributes(self) -> dict[str, NodeAttributes]:
        """Return every node's attributes, by its name."""
        return {name: self.get_attributes(slot) for name, slot in self.slots.items()}

    def _summarize_columns(self, columns: tuple[str, ...]) -> tuple[int, dict[int, int], int]:
        """Return the sampler mask, the column of each capacity metric present, and the core count."""
        mask = 0
        for sampler in {name.rpartition("::")[2] for name in columns if name}:
            if len(self._sampler_bits) < _MAX_SAMPLERS:
                self._sampler_bits.setdefault(sampler, 1 << len(self._sampler_bits))
            mask |= self._sampler_bits.get(sampler, 0)
        indices = {strip_sampler(name): column for column, name in enumerate(columns)}
        capacity_columns = {
            index: indices[name] for index, name in enumerate(_CAPACITY_METRICS) if name in indices
        }
        family_sizes = Counter(filter(None, map(get_core_family, columns)))
        return mask, capacity_columns, max(family_sizes.values(), default=0)

    def _decode_sampler_mask(self, mask: int) -> frozenset[str]:
        return frozenset(sampler for sampler, bit in self._sampler_bits.items() if mask & bit)


def find_closest_type(node: NodeAttributes, types: Sequence[NodeAttributes]) -> int | None:
    """Return the index in `types` of the type of `node`.

    Return None if no type is compatible, or if the choice depends on a field that `node` has not reported.
    """
    candidates = [
        index for index, node_type in enumerate(types) if node.hardware.is_compatible_with(node_type.hardware)
    ]
    candidates = [index for index in candidates if node.samplers & types[index].samplers] or candidates

    def compute_distance(index: int) -> tuple[float, ...]:
        ratios, samplers = node.hardware.compute_log_ratios(types[index].hardware), types[index].samplers
        return -len(ratios), sum(ratios), len(node.samplers - samplers), len(samplers - node.samplers)

    closest_index = min(candidates, key=compute_distance, default=None)
    if closest_index is None:
        return None
    closest = types[closest_index].hardware
    compared_field_count = len(node.hardware.compute_log_ratios(closest))
    is_ambiguous = any(
        len(closest.compute_log_ratios(other)) > compared_field_count
        and not closest.is_compatible_with(other)
        for other in (types[index].hardware for index in candidates)
    )
    return None if is_ambiguous else closest_index


def group_nodes_by_type(nodes: Mapping[str, NodeAttributes]) -> list[tuple[NodeAttributes, list[str]]]:
    """Return each type among `nodes` with its node names, largest first. Ambiguous nodes are omitted."""
    names_by_attributes: defaultdict[NodeAttributes, list[str]] = defaultdict(list)
    for name, attributes in nodes.items():
        names_by_attributes[attributes].append(name)

    def compute_sort_key(attributes: NodeAttributes) -> tuple[object, ...]:
        hardware, samplers = attributes
        known_field_count = len(hardware.compute_log_ratios(hardware))
        node_count = len(names_by_attributes[attributes])
        return -known_field_count, -node_count, hardware, -len(samplers), sorted(samplers)

    centres: list[NodeAttributes] = []
    members: list[defaultdict[frozenset[str], list[str]]] = []  # per centre, node names by samplers
    for attributes in sorted(names_by_attributes, key=compute_sort_key):
        if not any(
            attributes.hardware.is_compatible_with(centre.hardware) and attributes.samplers & centre.samplers
            for centre in centres
        ):
            centres.append(attributes)
            members.append(defaultdict(list))
        if (index := find_closest_type(attributes, centres)) is not None:
            members[index][attributes.samplers] += names_by_attributes[attributes]
    types = [
        (NodeAttributes(centre.hardware, samplers), sorted(names))
        for centre, names_by_samplers in zip(centres, members, strict=True)
        for samplers, names in _split_by_samplers(names_by_samplers)
    ]
    return sorted(types, key=lambda item: (-len(item[1]), item[1]))


def _split_by_samplers(
    nodes: Mapping[frozenset[str], list[str]],
) -> Iterable[tuple[frozenset[str], list[str]]]:
    """Split `nodes` of the same hardware into types.

    Nodes with an additional sampler, such as a GPU's, are a type. A few nodes that lack a sampler are assumed
    to have lost it, and join the nearest type.
    """
    total_count = sum(map(len, nodes.values()))
    types: dict[frozenset[str], list[str]] = {}
    for samplers in sorted(nodes, key=lambda key: (-len(nodes[key]), -len(key), sorted(key))):
        node_count = len(nodes[samplers])
        is_subset = any(samplers < other for other in types)
        if not types or (
            node_count > 1 and (not is_subset or node_count >= _MIN_TYPE_FRACTION * total_count)
        ):
            types[samplers] = []
        nearest = min(types, key=lambda other: (len(samplers - other), len(other - samplers)))
        types[nearest] += nodes[samplers]
    return types.items()
