"""The sampler names of plain tables, whose files may be named after nodes, days or data splits instead."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from stream_explainer.runtime.files.telemetry_file import FileChunk, TelemetryFile
from stream_explainer.telemetry.batch import Rows


@dataclass(frozen=True)
class TablePreview:
    """A summary of a table's first chunk."""

    metrics: frozenset[str]  # those whose column names have no sampler
    nodes: frozenset[str]
    start_us: int
    end_us: int

    @staticmethod
    def build_from_chunk(chunk: FileChunk, sampler: str) -> TablePreview:
        """Summarize `chunk`, which was decoded with `sampler` as the default sampler name."""
        blocks = [part for part in chunk.parts if isinstance(part, Rows)]
        suffix = f"::{sampler}"
        columns = (name for rows in blocks for name in rows.columns)
        return TablePreview(
            frozenset(name.removesuffix(suffix) for name in columns if name.endswith(suffix)),
            frozenset(node for rows in blocks for node in rows.nodes),
            int(chunk.timestamps_us.min()),
            int(chunk.timestamps_us.max()),
        )


def assign_table_samplers(previews: Mapping[TelemetryFile, TablePreview]) -> None:
    """Give the files in `previews` that share metrics one sampler, unless they overlap in node and time."""
    groups: list[tuple[frozenset[str], list[TelemetryFile]]] = []
    for file, preview in previews.items():
        related = [group for group in groups if group[0] & preview.metrics]
        groups = [group for group in groups if not group[0] & preview.metrics]
        metrics = preview.metrics.union(*(group[0] for group in related))
        groups.append((metrics, [file, *(member for group in related for member in group[1])]))
    for metrics, files in groups:
        if metrics and not _has_overlap(files, previews):
            names = list({file.config.sampler for file in files})
            common_prefix = _find_common_prefix(names).rstrip("0123456789-_. ") or "table"
            for file in files:
                file.config = replace(file.config, sampler=common_prefix if len(names) > 1 else names[0])
                file.matches_any_sampler = True


def _has_overlap(files: Sequence[TelemetryFile], previews: Mapping[TelemetryFile, TablePreview]) -> bool:
    """Return whether two of `files` with different sampler names cover the same node at the same time."""
    latest_by_node: dict[str, tuple[int, str]] = {}
    for file in sorted(files, key=lambda file: previews[file].start_us):
        preview, sampler = previews[file], file.config.sampler
        for node in preview.nodes:
            end_us, other_sampler = latest_by_node.get(node, (0, sampler))
            if preview.start_us < end_us and other_sampler != sampler:
                return True
            latest_by_node[node] = max((end_us, other_sampler), (preview.end_us, sampler))
    return False


def _find_common_prefix(names: Sequence[str]) -> str:
    columns = takewhile(lambda characters: len(set(characters)) == 1, zip(*names, strict=False))
    return "".join(characters[0] for characters in columns)
