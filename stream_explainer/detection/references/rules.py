"""What counts as a fault for each role of metric, as a table.

A rule applies to a metric in some job contexts. It is met when every comparison that it lists exceeds the
rule's minimum effect. Rules are ordered from the most specific cause to the most general symptom, and an
explanation leads with the first one met.
"""

from dataclasses import dataclass, field
from enum import Enum, IntFlag, auto
from typing import Any

from stream_explainer.telemetry.catalog.metric_info import Role


class JobContext(IntFlag):
    """What is known of the work on a node."""

    PARALLEL_JOB = auto()  # enough nodes of the job report to be peers
    SMALL_JOB = auto()
    IDLE = auto()  # no job, in a stream that has job ids
    VACATED = auto()  # no job, on a node that has had one: a compute node, not a login node
    UNKNOWN = auto()


class Comparison(IntFlag):
    """The evidence that a rule can require. One whose reference does not exist is left out."""

    NONE = 0
    OWN_CHANGE = auto()  # the node's level has left its baseline
    PEER_CHANGE = auto()  # its offset from the median of its job has left its baseline
    PEER_DISTANCE = auto()  # it is beyond two thirds of its peers
    DEVICE_CHANGE = auto()  # its offset from the node's other devices has left its baseline
    DEVICE_DISTANCE = auto()  # it is beyond the median of the node's other devices
    ENVELOPE = auto()  # it is outside the range that the node has shown
    SAME_LOAD = auto()  # the node's load has not moved in the same direction
    NO_IO = auto()  # the node's I/O has not risen, as it does in a checkpoint
    MEMORY_HELD = auto()  # its memory has not been released, as it is when a program exits
    UNMATCHED_TRAFFIC = auto()  # the other end of the traffic is not in the job
    MAGNITUDE = auto()  # the level itself exceeds the minimum effect


class Statistic(Enum):
    """What a rule measures."""

    LEVEL = "level"
    GROWTH = "growth"
    ERROR = "error"
    ABSENCE = "absence"
    REBOOTS = "reboots"
    CONSTANCY = "constancy"


@dataclass(frozen=True, eq=False)
class Rule:
    """One kind of fault. The minimum effect is the largest of `relative`, `absolute` and `of_capacity`."""

    name: str
    roles: tuple[Role | None, ...]
    sign: int  # 1 if a rise is anomalous, -1 if a fall is
    contexts: JobContext
    comparisons: Comparison = Comparison.NONE
    relative: float = 0.0  # a fraction of the reference level
    absolute: dict[str, float] = field(default_factory=dict)  # by the catalog's base unit
    of_capacity: float = 0.0  # a fraction of the capacity, or of the cluster's highest level if unknown
    segments: int = 3  # the number of final thirds of the window in which the effect must hold
    is_harmful: bool = True  # a harmful state never becomes the baseline
    envelope_margin: float = 0.0  # the distance required from the envelope, in widths of the envelope
    statistic: Statistic = Statistic.LEVEL


_C, _J = Comparison, JobContext
_JOB = _J.PARALLEL_JOB | _J.SMALL_JOB
_NO_JOB = _J.IDLE | _J.VACATED
_ANY = _JOB | _NO_JOB | _J.UNKNOWN
_OUTLIER = _C.OWN_CHANGE | _C.PEER_CHANGE | _C.PEER_DISTANCE
_NOVEL = _C.ENVELOPE | _C.PEER_DISTANCE

CAPACITY_ROLES = tuple(role for role in Role if role.is_capacity)
MEMORY_ROLES = (Role.MEMORY_ANONYMOUS, Role.MEMORY_USED, Role.MEMORY_AVAILABLE)
"""Three views of one quantity, best first. Only the best that a schema has is scored."""
LOAD_ROLES = (Role.CPU_BUSY, Role.GPU_BUSY, Role.RUN_QUEUE, Role.POWER)
IO_ROLES = (Role.DISK_WRITES, Role.DISK_READS, Role.NETWORK_TRAFFIC, Role.IO_WAIT)
JOB_INDEPENDENT_ROLES = (*CAPACITY_ROLES, Role.INLET_TEMPERATURE, Role.FAN, Role.UPTIME)
"""Their baselines outlast a job."""

_MEMORY = (*MEMORY_ROLES, Role.MEMORY_KERNEL, Role.GPU_MEMORY_USED)
_WORK = (Role.CPU_BUSY, Role.GPU_BUSY, Role.RUN_QUEUE)
_DISK = (Role.DISK_WRITES, Role.DISK_READS, Role.METADATA_OPERATIONS)
_HALF_A_CORE = {"cores": 0.5, "fraction": 0.1, "tasks": 0.7}
_IO_RATES = {"B/s": 100e3, "packets/s": 100, "requests/s": 25, "1/s": 25, "count": 25}
_IO_WAIT = {"cores": 0.25, "fraction": 0.05}


def _build_activity_rules(name: str, roles: tuple[Role, ...], extra: Comparison, **effect: Any) -> list[Rule]:
    """Return the rules for activity that a node's references lack: with job ids, and without."""
    return [
        Rule(
            name,
            roles,
            1,
            _J.PARALLEL_JOB | _NO_JOB,
            _OUTLIER | extra,
            segments=2,
            is_harmful=False,
            **effect,
        ),
        Rule(name, roles, 1, _J.UNKNOWN, _NOVEL, is_harmful=False, envelope_margin=2, **effect),
    ]


RULES = (
    Rule("stale_readings", (), 1, _ANY, statistic=Statistic.CONSTANCY),
    Rule("reboot_loop", (Role.UPTIME,), -1, _ANY, statistic=Statistic.REBOOTS),
    Rule("capacity_lost", CAPACITY_ROLES, -1, _ANY, _C.OWN_CHANGE, relative=0.01, segments=2),
    Rule(
        "capacity_added", CAPACITY_ROLES, 1, _ANY, _C.OWN_CHANGE, relative=0.01, segments=2, is_harmful=False
    ),
    Rule("device_lost", (Role.GPU_BUSY,), -1, _ANY, statistic=Statistic.ABSENCE),
    Rule("errors", (Role.ERRORS, Role.OOM_KILLS), 1, _ANY, statistic=Statistic.ERROR, segments=1),
    Rule("throttle_flag", (Role.THROTTLING,), 1, _ANY, statistic=Statistic.ERROR),
    Rule("warm_inlet", (Role.INLET_TEMPERATURE,), 1, _ANY, _C.OWN_CHANGE, absolute={"degC": 5}, segments=2),
    Rule("slow_fan", (Role.FAN,), -1, _ANY, _C.DEVICE_CHANGE | _C.DEVICE_DISTANCE, relative=0.15),
    Rule("stopped_fan", (Role.FAN,), -1, _ANY, _C.OWN_CHANGE | _C.ENVELOPE | _C.SAME_LOAD, relative=0.8),
    Rule(
        "hot_device",
        (Role.TEMPERATURE,),
        1,
        _ANY,
        _C.OWN_CHANGE | _C.PEER_CHANGE | _C.DEVICE_CHANGE | _C.SAME_LOAD,
        absolute={"degC": 7},
    ),
    Rule(
        "hot_node",
        (Role.TEMPERATURE,),
        1,
        _ANY,
        _C.OWN_CHANGE | _C.PEER_CHANGE | _C.SAME_LOAD,
        absolute={"degC": 14},
    ),
    Rule("memory_growth", _MEMORY, 1, _ANY, of_capacity=0.03, statistic=Statistic.GROWTH),
    Rule(
        "memory_step",
        _MEMORY,
        1,
        _J.PARALLEL_JOB | _NO_JOB,
        _OUTLIER,
        relative=0.1,
        of_capacity=0.03,
        segments=2,
    ),
    Rule("high_memory", _MEMORY, 1, _J.PARALLEL_JOB | _J.VACATED, _C.PEER_DISTANCE, of_capacity=0.4),
    Rule("swapping", (Role.SWAPPING,), 1, _ANY, _C.MAGNITUDE, absolute=_IO_RATES),
    Rule("io_wait", (Role.IO_WAIT,), 1, _J.PARALLEL_JOB, _C.PEER_DISTANCE, relative=1, absolute=_IO_WAIT),
    Rule(
        "stall",
        _WORK,
        -1,
        _JOB,
        _C.OWN_CHANGE | _C.ENVELOPE | _C.NO_IO | _C.MEMORY_HELD,
        relative=0.85,
        absolute=_HALF_A_CORE,
        of_capacity=0.2,
        segments=2,
    ),
    Rule(
        "idle_rank",
        _WORK,
        -1,
        _J.PARALLEL_JOB,
        _OUTLIER,
        relative=0.6,
        absolute=_HALF_A_CORE,
        of_capacity=0.1,
        segments=2,
    ),
    Rule("low_clock", (Role.CLOCK,), -1, _J.PARALLEL_JOB, _OUTLIER | _C.SAME_LOAD, relative=0.05),
    Rule(
        "low_clock",
        (Role.CLOCK,),
        -1,
        _J.SMALL_JOB | _J.UNKNOWN,
        _C.OWN_CHANGE | _NOVEL | _C.SAME_LOAD,
        relative=0.1,
    ),
    Rule(
        "low_power",
        (Role.POWER,),
        -1,
        _J.PARALLEL_JOB,
        _C.OWN_CHANGE | _C.PEER_CHANGE | _C.SAME_LOAD,
        relative=0.1,
    ),
    Rule(
        "low_progress",
        (Role.PROGRESS,),
        -1,
        _J.PARALLEL_JOB,
        _OUTLIER | _C.ENVELOPE | _C.SAME_LOAD,
        relative=0.2,
    ),
    *_build_activity_rules("disk_activity", _DISK, _C.NONE, relative=1, absolute=_IO_RATES),
    *_build_activity_rules(
        "network_traffic", (Role.NETWORK_TRAFFIC,), _C.UNMATCHED_TRAFFIC, relative=0.5, absolute=_IO_RATES
    ),
    *_build_activity_rules(
        "frequent_errors",
        (Role.CORRECTED_ERRORS, Role.NETWORK_DROPS),
        _C.ENVELOPE,
        relative=4,
        absolute={"1/s": 1, "packets/s": 1, "count": 1},
    ),
    *_build_activity_rules(
        "process_churn", (Role.PROCESS_CREATION,), _C.NONE, relative=1, absolute={"1/s": 1}
    ),
    *_build_activity_rules("cpu_steal", (Role.CPU_STEAL,), _C.NONE, relative=1, absolute=_IO_WAIT),
    Rule(
        "work_without_job",
        (Role.CPU_BUSY, Role.GPU_BUSY),
        1,
        _J.VACATED,
        _C.MAGNITUDE | _C.PEER_DISTANCE,
        absolute=_HALF_A_CORE,
    ),
    *_build_activity_rules(
        "extra_work",
        (*_WORK, Role.CPU_SYSTEM),
        _C.NONE,
        relative=0.12,
        absolute=_HALF_A_CORE,
        of_capacity=0.05,
    ),
    Rule(
        "unusually_idle",
        _WORK,
        -1,
        _J.UNKNOWN,
        _NOVEL | _C.OWN_CHANGE | _C.NO_IO | _C.MEMORY_HELD,
        relative=0.6,
        absolute=_HALF_A_CORE,
        is_harmful=False,
    ),
    *(
        Rule(
            "unusual_level",
            (None,),
            sign,
            _ANY,
            _C.ENVELOPE | _C.PEER_CHANGE,
            relative=0.1,
            absolute={"B": 64 * 2**20, "B/s": _IO_RATES["B/s"]},
            segments=2,
            is_harmful=False,
            envelope_margin=1,
        )
        for sign in (1, -1)
    ),
)
