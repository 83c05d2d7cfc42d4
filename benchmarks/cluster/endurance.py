"""Memory and checkpointed state of the pipeline with no model, over days of event time."""

import numpy as np
import psutil

from benchmarks.cluster.simulation import ClusterSimulation
from stream_explainer.incidents.events import Event
from stream_explainer.incidents.incident_config import IncidentConfig
from stream_explainer.pipeline.pipeline import Pipeline
from stream_explainer.telemetry.batch import Batch, Messages
from stream_explainer.telemetry.input_config import InputConfig

_FIRST_SECOND = 1_790_000_010
_LOOP_STEPS = 900  # a node's rows repeat after this many, and its counters reset
_STEPS_PER_BATCH = 20
_NODES_PER_JOB = 8
_JOB_SECONDS = 2 * 3600
_NODE_LIFETIME_SECONDS = 4 * 86_400
_REPORT_COUNT = 6


def measure_endurance(node_count, hours, interval_seconds):
    """Print resident memory and state per node, for `hours` of rows at `interval_seconds`, with no model.

    Each job lasts two hours, and every fifth is an idle period. Each day, a quarter of the `node_count` nodes
    are replaced by nodes with new names. A tenth of the nodes have a recurring fault.
    """
    simulation, pipeline = ClusterSimulation(), Pipeline([], InputConfig(), IncidentConfig())
    loops = [
        simulation.build_suffixes(index, _LOOP_STEPS, range(300, 420) if index % 10 == 0 else range(0))
        for index in range(node_count)
    ]
    batch_count = hours * 3600 // interval_seconds // _STEPS_PER_BATCH
    resident_mib, state_kib, event_count = [], [], 0
    for batch_index in range(batch_count):
        steps = range(batch_index * _STEPS_PER_BATCH, (batch_index + 1) * _STEPS_PER_BATCH)
        outputs = pipeline.process_batch(_build_batch(simulation, loops, steps, interval_seconds))
        event_count += sum(isinstance(output, Event) for output in outputs)
        if (batch_index + 1) % (batch_count // _REPORT_COUNT) == 0:
            state_kib.append(sum(map(len, pipeline.create_snapshots().values())) / 1024 / node_count)
            resident_mib.append(psutil.Process().memory_info().rss / 2**20)
    print(
        f"no model, {node_count} nodes of {simulation.metric_count} metrics every {interval_seconds} s, "
        f"{event_count:,} events, after each {hours / _REPORT_COUNT:g} of {hours} hours:\n"
        f"  memory: {', '.join(f'{size:.0f}' for size in resident_mib)} MiB\n"
        f"  state: {', '.join(f'{size:.1f}' for size in state_kib)} KiB per node that is sending"
    )


def _build_batch(simulation, loops, steps, interval_seconds):
    records_by_topic = {}
    for step in steps:
        second = step * interval_seconds
        nodes = [
            (*_get_node_and_job_id(index, len(loops), second), loop[step % _LOOP_STEPS])
            for index, loop in enumerate(loops)
        ]
        timestamp_us = (_FIRST_SECOND + second) * 10**6 + 250_000
        for topic, value in simulation.build_messages(_FIRST_SECOND + second, nodes):
            records_by_topic.setdefault(topic, []).append((value, timestamp_us))
    parts = [
        Messages(topic, [value for value, _ in records], np.array([time_us for _, time_us in records]))
        for topic, records in records_by_topic.items()
    ]
    return Batch(parts, timestamp_us, live=True)


def _get_node_and_job_id(index, node_count, second):
    generation = (second + index * _NODE_LIFETIME_SECONDS // node_count) // _NODE_LIFETIME_SECONDS
    group = index // _NODES_PER_JOB
    job_number = (second + 900 * group) // _JOB_SECONDS
    job_id = 0 if (job_number + group) % 5 == 4 else 1 + group + node_count * job_number
    return 1 + index + node_count * generation, job_id
