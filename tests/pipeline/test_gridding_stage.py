"""Grids belong to schemas: models share them, and inherit them when they are replaced."""

from stream_explainer.detection.custom_model import CustomModelAdapter
from stream_explainer.incidents.incident_config import IncidentConfig
from stream_explainer.pipeline.model_router import ModelAssignment
from stream_explainer.pipeline.pipeline import Pipeline
from tests.row_factories import (
    INPUT_CONFIG,
    ThresholdClassifier,
    build_high_gauge,
    build_pipeline,
    build_rows,
    build_site_model,
    collect_events,
    split_into_batches,
)

ROWS = build_rows(range(500), level=build_high_gauge((100, 400)))


class RelabelledClassifier(ThresholdClassifier):
    classes_ = ("flood", "healthy", "hot")


def replace_model_at_second_120(**window_set_options):
    pipeline = build_pipeline()
    assert not collect_events(split_into_batches(ROWS[:240]), pipeline)
    model = CustomModelAdapter(build_site_model(RelabelledClassifier(), **window_set_options))
    pipeline.replace_models([ModelAssignment(model)])
    events = collect_events(split_into_batches(ROWS[240:], batch_size=4), pipeline)
    assert len({event.incident for event in events}) == 1
    assert pipeline.counters.windows.total() == len(range(0, 456, 15)), "no window is lost or repeated"
    return [(event.state, event.label) for event in events]


def test_model_with_same_schema_takes_over_immediately():
    assert replace_model_at_second_120() == [("opened", "hot"), ("resolved", "hot")]


def test_model_with_new_schema_waits_for_full_window():
    changes = replace_model_at_second_120(periods={"net": 1})
    assert changes == [("opened", "high"), ("updated", "hot"), ("resolved", "hot")]


def test_models_on_shared_grid_classify_assigned_nodes():
    models = [
        CustomModelAdapter(build_site_model(classifier)) for classifier in (RelabelledClassifier(), None)
    ]
    pipeline = Pipeline(
        [*map(ModelAssignment, models, ("n01", "*"), strict=True)], INPUT_CONFIG, IncidentConfig()
    )
    rows = ROWS[:400] + build_rows(range(200), "n02", build_high_gauge((100, 400)))
    events = collect_events(split_into_batches(rows), pipeline)
    assert [(event.node, event.label) for event in events] == [("n01", "hot"), ("n02", "high")]
