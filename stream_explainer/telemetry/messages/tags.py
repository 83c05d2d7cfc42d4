"""The node, job, device and sampler in the tags of a Telegraf point or the labels of a Prometheus sample."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from stream_explainer.csv_tables import normalize_column_name
from stream_explainer.telemetry.column_layout import (
    MAX_NAME_LENGTH,
    get_job_column_names,
    get_node_column_names,
)
from stream_explainer.telemetry.messages.base import DecoderConfig, InvalidMessageError

_MAX_TAGS = 64
# These describe a node's location or how it is scraped. In a metric's name they would differ between nodes.
_NON_DEVICE_TAG = re.compile(
    "__.*|prometheus.*|(exported_)?(job|instance)|(app|component)_id|job_?id|sampler|url|fstype|wwid|serial"
    "|uuid|cluster|system|site|region|zone|dc|datacenter|room|row|rack|cabinet|chassis|partition|role|group"
    "|env|environment|replica|monitor|namespace|pod|container|service|endpoint"
)
_HOST_AND_PORT = re.compile(r"\[(.*)\](?::\d+)?|([^:]*):\d+")


class SeriesIdentity(NamedTuple):
    """What a set of tags identifies. A field is empty if no tag gives it."""

    node: str
    job_id: str  # text, not a code: identities are cached, and only encoding refreshes the job id table
    device_suffix: str  # with its leading "#"
    sampler: str


class _TagRoles(NamedTuple):
    node_key: str | None
    job_key: str | None
    sampler_key: str | None
    device_keys: tuple[str, ...]


class TagParser:
    """Interprets the tags of one topic, under the column names in `config`."""

    def __init__(self, config: DecoderConfig) -> None:
        self._fields = config.fields
        self._get_roles = lru_cache(1024)(self._find_roles)

    def parse_tags(self, tags: Mapping[str, str]) -> SeriesIdentity:
        """Return the identity in `tags`, or raise `InvalidMessageError` if they exceed the limits.

        A tag names a device unless it is the node, the job, the sampler or a known description of the node.
        """
        if len(tags) > _MAX_TAGS:
            raise InvalidMessageError("bad_names")
        node_key, job_key, sampler_key, device_keys = self._get_roles(tuple(tags))
        device = ""
        for key in device_keys:
            value = tags[key]
            device += f".cpu{value}" if key == "cpu" and value.isdecimal() else f".{value}"
        if len(device) > MAX_NAME_LENGTH:
            raise InvalidMessageError("bad_names")
        host = tags[node_key] if node_key else ""
        return SeriesIdentity(
            _strip_port(host) if ":" in host else host,
            tags[job_key] if job_key else "",
            device and f"#{device[1:]}",
            tags[sampler_key][:MAX_NAME_LENGTH] if sampler_key else "",
        )

    def _find_roles(self, keys: tuple[str, ...]) -> _TagRoles:
        if max(map(len, keys), default=0) > MAX_NAME_LENGTH:
            raise InvalidMessageError("bad_names")
        fields, keys_by_name = self._fields, {normalize_column_name(key): key for key in keys}

        def find_key(*names: str) -> str | None:
            normalized_names = map(normalize_column_name, names)
            return next((keys_by_name[name] for name in normalized_names if name in keys_by_name), None)

        # In node_exporter's labels, `node` is a NUMA node.
        host_names = [name for name in get_node_column_names(fields) if fields.node or name != "node"]
        node_key = find_key(*host_names) if fields.node else find_key(*host_names, "instance", "node")
        job_key = find_key(*get_job_column_names(fields))
        sampler_key = find_key(fields.sampler or "sampler")
        if fields.device is not None:
            device_keys = list(filter(None, map(find_key, fields.devices)))
        else:
            candidates = {
                key
                for name, key in keys_by_name.items()
                if name not in host_names and not _NON_DEVICE_TAG.fullmatch(name)
            }
            candidates -= {node_key, job_key, sampler_key}
            device_keys = sorted(candidates, key=lambda key: (key == "cpu", key))
        return _TagRoles(node_key, job_key, sampler_key, tuple(device_keys))


def _strip_port(host: str) -> str:
    match = _HOST_AND_PORT.fullmatch(host)
    return match[1] or match[2] or "" if match else host
