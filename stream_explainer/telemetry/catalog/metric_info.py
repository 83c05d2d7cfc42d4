"""What the catalog knows about one metric."""

from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Literal

from stream_explainer.telemetry.catalog.units import Unit

CatalogKind = Literal["gauge", "counter", "error_code", "bit_mask"]


class Role(StrEnum):
    """The quantity that a metric measures, independent of its source. docs/catalog.md describes each."""

    CPU_BUSY = auto()
    CPU_SYSTEM = auto()
    CPU_IDLE = auto()
    IO_WAIT = auto()
    CPU_STEAL = auto()
    RUN_QUEUE = auto()
    BLOCKED_TASKS = auto()
    TASK_COUNT = auto()
    PROCESS_CREATION = auto()
    CONTEXT_SWITCHES = auto()
    MEMORY_ANONYMOUS = auto()
    MEMORY_USED = auto()
    MEMORY_COMMITTED = auto()
    MEMORY_AVAILABLE = auto()
    MEMORY_FREE = auto()
    MEMORY_KERNEL = auto()
    CACHE = auto()
    DIRTY_PAGES = auto()
    PAGE_ACTIVITY = auto()
    SWAPPING = auto()
    SWAP_USED = auto()
    SWAP_FREE = auto()
    OOM_KILLS = auto()
    DISK_WRITES = auto()
    DISK_READS = auto()
    DISK_BUSY = auto()
    METADATA_OPERATIONS = auto()
    DISK_SPACE_USED = auto()
    DISK_SPACE_FREE = auto()
    NETWORK_TRAFFIC = auto()
    NETWORK_DROPS = auto()
    TEMPERATURE = auto()
    INLET_TEMPERATURE = auto()
    FAN = auto()
    POWER = auto()
    CLOCK = auto()
    THROTTLING = auto()
    PROGRESS = auto()
    GPU_BUSY = auto()
    GPU_MEMORY_USED = auto()
    GPU_MEMORY_FREE = auto()
    ERRORS = auto()
    CORRECTED_ERRORS = auto()
    CORE_COUNT = auto()
    TOTAL_MEMORY = auto()
    GPU_COUNT = auto()
    LINK_SPEED = auto()
    TOTAL_SWAP = auto()
    TOTAL_DISK_SPACE = auto()
    TOTAL_GPU_MEMORY = auto()
    UPTIME = auto()

    @property
    def is_capacity(self) -> bool:
        """Whether a metric with this role is constant unless the hardware changes."""
        return self is Role.GPU_COUNT or self in CAPACITY_ROLES.values()


CAPACITY_ROLES: dict[Role, Role] = {
    role: capacity_role
    for capacity_role, roles in {
        Role.CORE_COUNT: (
            *(Role.CPU_BUSY, Role.CPU_SYSTEM, Role.CPU_IDLE, Role.IO_WAIT, Role.CPU_STEAL),
            *(Role.RUN_QUEUE, Role.BLOCKED_TASKS),
        ),
        Role.TOTAL_MEMORY: (
            *(Role.MEMORY_ANONYMOUS, Role.MEMORY_USED, Role.MEMORY_COMMITTED, Role.MEMORY_AVAILABLE),
            *(Role.MEMORY_FREE, Role.MEMORY_KERNEL, Role.CACHE, Role.DIRTY_PAGES),
        ),
        Role.TOTAL_SWAP: (Role.SWAP_USED, Role.SWAP_FREE),
        Role.TOTAL_DISK_SPACE: (Role.DISK_SPACE_USED, Role.DISK_SPACE_FREE),
        Role.TOTAL_GPU_MEMORY: (Role.GPU_MEMORY_USED, Role.GPU_MEMORY_FREE),
        Role.LINK_SPEED: (Role.NETWORK_TRAFFIC,),
    }.items()
    for role in roles
}
"""For each role that has an upper bound, the role of the metric that gives the bound."""


@dataclass(frozen=True, slots=True)
class MetricInfo:
    """The catalog's description of a metric. Amounts refer to window values, where a counter is a rate."""

    name: str
    kind: CatalogKind | None  # None if the name does not determine it
    role: Role | None
    unit: Unit  # for events; its base is empty unless the name determines it
    base_unit: str  # `value * scale` is in this unit; empty if unknown
    scale: float
    is_unit_assumed: bool  # `base_unit` rests on a customary unit or on a page size of 4 KiB
    capacity: float | None  # a constant upper bound, in `base_unit`
    capacity_role: Role | None  # otherwise, the role of the metric that is the upper bound
    device: str  # empty for a metric of the whole node
    family: str  # equal for the same reading of comparable devices
    is_secondary: bool  # restates another metric of its role, if the node has one
    harmful_bits: int  # of a bit mask: the bits that indicate a fault
    benign_codes: tuple[int, ...]  # of an error code: the values that indicate no fault
    no_value_ranges: tuple[tuple[float, float], ...]  # inclusive ranges of raw readings that mean "no value"
    exclusion_reason: str | None
