"""Which model classifies which node."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from stream_explainer.detection.window_classifier import WindowClassifier
from stream_explainer.hostlists import NodePattern
from stream_explainer.telemetry.batch import Rows
from stream_explainer.telemetry.node_types import NodeAttributes, NodeInventory, NodeType, find_closest_type
from stream_explainer.telemetry.schema import Schema

NO_MODEL = -1


@dataclass(frozen=True)
class ModelAssignment:
    """A model, and a host list pattern for the nodes that it classifies.

    A node uses the first pattern that matches it. The models of one pattern divide its nodes by `node_type`.
    """

    model: WindowClassifier
    nodes: str = "*"
    node_type: NodeType | None = None


@dataclass(frozen=True)
class UnroutedRows:
    """The node and event time of each row that matches no model."""

    nodes: np.ndarray
    event_times_us: np.ndarray


class _Route(NamedTuple):
    """Until its first window a node may not have reported its hardware, so it has several candidates."""

    model_index: int = NO_MODEL
    candidates: tuple[int, ...] = ()

    def drop_alternatives(self) -> _Route:
        return _Route(self.model_index, () if self.model_index == NO_MODEL else (self.model_index,))


class ModelRouter:
    """Routes the rows of at most four times `max_nodes` nodes to `schemas`, those of `assignments`.

    Models with equal schemas share one entry of `schemas`, and so one grid.
    """

    def __init__(self, assignments: Sequence[ModelAssignment], max_nodes: int) -> None:
        self.assignments = list(assignments)
        self.schemas: list[Schema] = []
        for assignment in assignments:
            if assignment.model.schema not in self.schemas:
                self.schemas.append(assignment.model.schema)
        self.schema_indices = [self.schemas.index(assignment.model.schema) for assignment in assignments]
        self._patterns = {assignment.nodes: NodePattern(assignment.nodes) for assignment in assignments}
        self._has_one_model = [(entry.nodes, entry.node_type) for entry in assignments] == [("*", None)]
        self._max_inventory_size = 4 * max_nodes
        self._inventory = NodeInventory()
        self._route_ids: dict[_Route, int] = {_Route(): 0}
        self._slot_route_ids = np.zeros(0, np.int64)  # for each slot of the inventory
        self._choose_cached_route = lru_cache(4096)(self._choose_route)

    def has_same_grids(self, other: ModelRouter) -> bool:
        """Return whether `other` gives each pattern and kind of hardware the same schema."""
        descriptions = (
            [
                (entry.nodes, entry.model.schema, entry.node_type and entry.node_type.hardware)
                for entry in entries
            ]
            for entries in (self.assignments, other.assignments)
        )
        return next(descriptions) == next(descriptions)

    def inherit_nodes(self, previous: ModelRouter) -> None:
        """Route the nodes that `previous` has seen, without waiting for them to report their hardware."""
        self._inventory = previous._inventory
        self._inventory.changed_slots.update(range(len(self._inventory)))
        self._update_routes()

    def route_rows(self, blocks: Sequence[Rows]) -> tuple[list[list[Rows]], list[UnroutedRows]]:
        """Return the rows of `blocks` for each of `schemas`, and those that match no model."""
        if self._has_one_model:
            return [list(blocks)], []
        if len(self._inventory) > self._max_inventory_size:
            self._inventory = NodeInventory()
        block_slots = [self._inventory.add_rows(block) for block in blocks]
        self._update_routes()

        subsets: list[list[Rows]] = [[] for _ in self.schemas]
        unrouted, routes = [], list(self._route_ids)
        for block, slots in zip(blocks, block_slots, strict=True):
            route_ids = self._slot_route_ids[slots]
            present = np.flatnonzero(np.bincount(route_ids)).tolist()
            for route_id in present:
                rows = (
                    block
                    if len(present) == 1
                    else block.select_indices(np.flatnonzero(route_ids == route_id))
                )
                for schema_index in {self.schema_indices[index] for index in routes[route_id].candidates}:
                    subsets[schema_index].append(rows)
                if not routes[route_id].candidates:
                    unrouted.append(UnroutedRows(rows.nodes, rows.event_times_us))
        return subsets, unrouted

    def find_model_indices(self, nodes: Sequence[str] | np.ndarray, finalize: bool = False) -> np.ndarray:
        """Return the index in `assignments` of the model of each of `nodes`, or NO_MODEL.

        With `finalize`, their later rows go to that model only.
        """
        if self._has_one_model:
            return np.zeros(len(nodes), np.int64)
        routes = list(self._route_ids)
        slots = np.array([self._inventory.slots.get(node, -1) for node in nodes], np.int64)
        route_ids = np.where(slots < 0, 0, self._slot_route_ids[slots])
        if finalize:
            final_ids = np.array([self._intern_route(route.drop_alternatives()) for route in routes])
            self._slot_route_ids[slots[slots >= 0]] = final_ids[route_ids[slots >= 0]]
        return np.array([route.model_index for route in routes])[route_ids]

    def has_seen_node(self, node: str) -> bool:
        """Return whether `node` is in the inventory, which is emptied when it overflows."""
        return self._has_one_model or node in self._inventory.slots

    def _update_routes(self) -> None:
        inventory = self._inventory
        if len(inventory) > len(self._slot_route_ids):
            self._slot_route_ids = np.pad(self._slot_route_ids, (0, len(inventory)))
        for slot in inventory.changed_slots:
            route = self._find_route(inventory.names[slot], inventory.get_attributes(slot))
            self._slot_route_ids[slot] = self._intern_route(route)
        inventory.changed_slots.clear()

    def _find_route(self, node: str, attributes: NodeAttributes) -> _Route:
        pattern = next((text for text, pattern in self._patterns.items() if node in pattern), None)
        route = self._choose_cached_route(pattern, attributes)
        for index in route.candidates:
            if (node_type := self.assignments[index].node_type) and node in node_type.nodes:
                return _Route(index).drop_alternatives()
        return route

    def _choose_route(self, pattern: str | None, attributes: NodeAttributes) -> _Route:
        types = {}
        for index, entry in enumerate(self.assignments):
            if entry.nodes == pattern and entry.node_type:
                types[index] = NodeAttributes(
                    entry.node_type.hardware, frozenset(entry.model.schema.samplers)
                )
            elif entry.nodes == pattern and not types:
                return _Route(index).drop_alternatives()
        closest = find_closest_type(attributes, list(types.values()))
        candidates = tuple(
            index for index in types if attributes.hardware.is_compatible_with(types[index].hardware)
        )
        return _Route(NO_MODEL if closest is None else list(types)[closest], candidates)

    def _intern_route(self, route: _Route) -> int:
        return self._route_ids.setdefault(route, len(self._route_ids))
