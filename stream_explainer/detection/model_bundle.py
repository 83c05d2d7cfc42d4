"""A model file that holds a model for each type of node, so that a cluster is deployed as one file."""

from collections.abc import Sequence
from pathlib import Path

from stream_explainer import model_file
from stream_explainer.detection.model import KIND, Model

_BUNDLE_KIND = "multi-type telemetry"
KINDS = KIND, _BUNDLE_KIND


def save_models(models: Sequence[Model], path: Path) -> None:
    """Write `models` to `path`: one as a plain model file, several as a bundle."""
    if len(models) == 1:
        models[0].save(path)
        return
    contents = [model.serialize_contents() for model in models]
    arrays = {
        f"{index}/{name}": array
        for index, (_, model_arrays) in enumerate(contents)
        for name, array in model_arrays.items()
    }
    model_file.write_model_file(
        path, _BUNDLE_KIND, {"models": [metadata for metadata, _ in contents]}, arrays
    )


def read_models(path: Path) -> list[Model]:
    """Read a plain model file or a bundle. Each model has the version that it would have in a plain file."""
    with model_file.open_model_file(path, *KINDS) as contents:
        if contents.kind == KIND:
            return [Model.build_from_contents(contents)]
        models = []
        for index, metadata in enumerate(contents.meta["models"]):
            prefix = f"{index}/"
            model_arrays = {
                name.removeprefix(prefix): array
                for name, array in contents.arrays.items()
                if name.startswith(prefix)
            }
            models.append(
                Model.build_from_contents(
                    model_file.ModelFileContents(
                        KIND, metadata, model_arrays, model_file.compute_version(KIND, metadata, model_arrays)
                    )
                )
            )
        if not models or not all(model.header.node_type for model in models):
            raise ValueError(
                f"a bundle needs at least one model, each with a node_type, got {len(models)} models"
            )
        return models
