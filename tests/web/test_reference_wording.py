"""The page, alerts and the terminal on events whose distractor is from a live reference."""

from typing import get_args

import pytest
from msgspec.structs import replace

from stream_explainer.cli.event_printing import print_event
from stream_explainer.detection.references.detector import ReferenceDetector
from stream_explainer.explain.reference_evidence import ReferenceKind
from stream_explainer.incidents.events import Distractor
from stream_explainer.sinks.delivery.incident_store import _format_details
from stream_explainer.sinks.reference_formatting import describe_distractor_source
from stream_explainer.web.incident_cache import IncidentCache, PageConfig
from stream_explainer.web.incident_views import render_incident_page
from tests.web.event_factories import START_TIME, build_metric, build_opened_event


def build_lost_device_event(kind, flipped=True):
    metric = build_metric(
        "gpu_temp#3::dcgm",
        unit="°C",
        aliases=[],
        summary="no longer reported; healthy: 61 °C",
        observed=[None] * 45,
        healthy=[60 + step % 3 for step in range(45)],
    )
    event = build_opened_event(label="unknown", metrics=[metric], model=ReferenceDetector.version)
    distractor = Distractor("cn02", "7", START_TIME, kind)
    return replace(event, explanation=replace(event.explanation, distractor=distractor, flipped=flipped))


@pytest.mark.parametrize("flipped", [True, False])
@pytest.mark.parametrize("kind", get_args(ReferenceKind.__value__))
def test_outputs_name_reference_and_render_null_series(kind, flipped, capsys):
    event, cache = build_lost_device_event(kind, flipped), IncidentCache(PageConfig())
    cache.add_event(event)
    page = render_incident_page(cache, event.incident)[0].replace("&#39;", "'")
    print_event(event)
    for text in (page, capsys.readouterr().out, " ".join(_format_details(event))):
        assert f"taken from {describe_distractor_source(event.explanation.distractor)}," in text
        assert "no longer reported" in text and ("still classified as anomalous" in text) != flipped
        assert not any(phrase in text for phrase in ("the model", "training data", "comparable"))
    assert 'class="difference" d=""' in page and 'class="healthy-line" d="M' in page
