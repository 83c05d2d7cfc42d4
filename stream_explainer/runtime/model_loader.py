"""From the config's model entries to models: stored ones, or a site's own."""

import pkgutil
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from stream_explainer.detection.custom_model import CustomModelAdapter, SiteModel
from stream_explainer.detection.model_bundle import read_models
from stream_explainer.errors import UserError
from stream_explainer.hostlists import NodePattern
from stream_explainer.pipeline.model_router import ModelAssignment
from stream_explainer.runtime.config import ModelEntry
from stream_explainer.telemetry.input_config import TimeConfig
from stream_explainer.telemetry.schema import Schema


def load_models(entries: Sequence[ModelEntry]) -> list[ModelAssignment]:
    """Return the models of `entries`, in order. A file may hold one for each type of node."""
    return [assignment for entry in entries for assignment in _load_entry(entry)]


def collect_samplers(assignments: Sequence[ModelAssignment]) -> set[str]:
    """Return the samplers that the models of `assignments` read."""
    return {sampler for assignment in assignments for sampler in assignment.model.schema.samplers}


def compute_max_lateness_us(assignments: Sequence[ModelAssignment], time_config: TimeConfig) -> int:
    """Return the longest time that a grid of `assignments` waits for a row."""
    schemas = [assignment.model.schema for assignment in assignments] or [Schema(())]
    return max(map(time_config.compute_lateness_us, schemas))


def _load_entry(entry: ModelEntry) -> list[ModelAssignment]:
    pattern = entry.nodes or "*"
    NodePattern(pattern)  # validates it at start-up
    if _is_function_reference(entry.path):
        return [ModelAssignment(_load_site_model(entry.path), pattern)]
    models = read_models(entry.path)
    if entry.nodes and len(models) == 1:  # the pattern overrides the model's hardware
        return [ModelAssignment(models[0], pattern)]
    return [ModelAssignment(model, pattern, model.header.node_type) for model in models]


def _is_function_reference(path: Path) -> bool:
    return bool(re.fullmatch(r"[^\W\d][\w.]*:[^\W\d]\w*", path.name)) and not path.exists()


def _load_site_model(path: Path) -> CustomModelAdapter:
    """Call the `module:function` that is this path's last part. The module may be in its directory."""
    sys.path.append(str(path.parent.resolve()))
    try:
        site = pkgutil.resolve_name(path.name)()
        if not isinstance(site, SiteModel):
            raise UserError(f"{path.name} returned {type(site).__name__}, not a stream_explainer.SiteModel.")
        return CustomModelAdapter(site)
    except UserError:
        raise
    except Exception as error:
        raise UserError(
            f"Cannot load the model {path.name}: {type(error).__name__}: {error}. The module must be "
            f"installed or in {path.parent.resolve()}, and the function must take no arguments."
        ) from error
