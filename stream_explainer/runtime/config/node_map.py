"""The node map: CSV with the columns component_id and host."""

import re
from pathlib import Path

from stream_explainer.csv_tables import read_table
from stream_explainer.errors import UserError
from stream_explainer.telemetry.column_layout import MAX_NAME_LENGTH, NODE_NAMES

_COLUMN_ALIASES = {
    "component_id": ("comp_id", "componentid", "component", "id"),
    "host": (*NODE_NAMES, "name"),
}
_COMPONENT_ID = re.compile(r"\+?([0-9]{1,18}|[0-9]{1,3}(?:[,' \u00a0\u202f\u2019][0-9]{3}){1,5})(?:[.,]00?)?")


def read_node_map(path: Path) -> dict[int, str]:
    """Return the hostname of each component id in the CSV file `path`.

    Several ids may map to one host. The header is optional if the columns are the id and the host, in order.
    """
    host_by_id: dict[int, str] = {}

    def add_row(row: dict[str, str]) -> None:
        id_text, host = row["component_id"], row["host"]
        if not (match := _COMPONENT_ID.fullmatch(id_text)):
            raise ValueError(f"{id_text[:100]!r} is not a component id. Write a non-negative integer.")
        if len(host) > MAX_NAME_LENGTH or not host.isprintable():
            raise ValueError(
                f"host must be printable and at most {MAX_NAME_LENGTH} characters long, got {host[:100]!r}."
            )
        component_id = int(re.sub(r"\D", "", match[1]))
        if host_by_id.setdefault(component_id, host) != host:
            raise ValueError(
                f"the id {component_id} is already {host_by_id[component_id]!r}. Remove one of the lines."
            )

    rows = read_table(
        path, "the node map", _COLUMN_ALIASES, add_row, is_data_row=lambda cells: cells[0].isdecimal()
    )
    if not list(rows):
        raise UserError(f"The node map {path} is empty. Add a line such as `7,cn007` for each component id.")
    return host_by_id
