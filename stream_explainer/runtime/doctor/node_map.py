"""Derivation of the node map. store_csv files have both host and component id; Kafka rows only the id."""

from collections import defaultdict
from collections.abc import Iterable

from stream_explainer.errors import UserError
from stream_explainer.hostlists import fold_hostnames
from stream_explainer.runtime.doctor.check_results import CheckResult
from stream_explainer.telemetry.batch import Batch, Rows
from stream_explainer.telemetry.input_config import FieldConfig, InputConfig, TopicConfig

NODE_MAP_INPUT_CONFIG = InputConfig(inputs=(TopicConfig(fields=FieldConfig(job="component_id")),))
"""Reads the component id into `Rows.jobs`, the only integer column that a row keeps beside its host."""


def build_node_map(batches: Iterable[Batch]) -> tuple[dict[int, str], list[CheckResult]]:
    """Return the host of each unambiguous component id, and a problem for each id that hosts share.

    `batches` must be read with `NODE_MAP_INPUT_CONFIG`.
    """
    hosts_by_id: defaultdict[int, set[str]] = defaultdict(set)
    for rows in (part for batch in batches for part in batch.parts if isinstance(part, Rows)):
        component_ids = rows.jobs.clip(min=0)  # an absent id is negative here, and 0 in LDMS
        for component_id, host in set(zip(component_ids.tolist(), rows.nodes, strict=True)):
            if host not in ("", str(component_id)):
                hosts_by_id[component_id].add(host)
    if not hosts_by_id:
        raise UserError("No row has a hostname. Give store_csv files, which have a ProducerName column.")
    host_by_id, problems = {}, []
    for component_id, hosts in sorted(hosts_by_id.items()):
        if len(hosts) == 1:
            host_by_id[component_id] = min(hosts)
        else:
            text = f"Omitted component id {component_id}, which {fold_hostnames(hosts)} share."
            fix = (
                "Give each node a unique component_id on all its samplers, and use files written after that."
            )
            problems.append(CheckResult("problem", "nodes", text, fix))
    return host_by_id, problems
