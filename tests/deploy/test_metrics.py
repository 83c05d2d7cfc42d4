"""/metrics is an interface. After a deliberate change, run this file with --update-golden."""

import re
from pathlib import Path

from tests.deploy import metrics_fixture
from tests.recording import merge_by_timestamp, read_capture
from tests.services import ROOT
from tests.services.monitoring import DEPLOY, run_tool

GOLDEN_PATH = Path(__file__).with_name("metrics.golden")
# The values of these labels are constants in the daemon. Those of other labels depend on the input.
FIXED_LABELS = {"le", "reason", "result", "sink", "state"}


def normalize_scrape(scrape):
    """Return `scrape` with values zeroed, variable labels masked and duplicate lines removed."""

    def mask_label(label):
        return label[0] if label[1] in FIXED_LABELS else f'{label[1]}="*"'

    lines = []
    for line in scrape.splitlines():
        series = re.sub(r'(\w+)="(?:[^"\\]|\\.)*"', mask_label, line.rpartition(" ")[0])
        lines.append(line if line.startswith("#") else f"{series} 0")
    return "".join(f"{line}\n" for line in dict.fromkeys(lines))


def read_golden_names():
    return set(re.findall(r"^(?:# TYPE )?(\w+)", GOLDEN_PATH.read_text(), re.MULTILINE))


def test_scrape_matches_golden_file(site, request):
    site.send_records(
        merge_by_timestamp(
            read_capture(last=metrics_fixture.FIRST_LEAK_OPEN_SECOND),
            metrics_fixture.build_degraded_node_records(),
        )
    )
    daemon = site.start_daemon(time=metrics_fixture.TIME_CONFIG)
    metrics_fixture.wait_for_all_series(daemon)
    scrape = daemon.get_response("/metrics").text
    run_tool("promtool", "check", "metrics", input=scrape)
    if request.config.getoption("--update-golden"):
        GOLDEN_PATH.write_text(normalize_scrape(scrape))
    assert normalize_scrape(scrape) == GOLDEN_PATH.read_text()


def test_queries_use_existing_series():
    texts = [path.read_text() for path in DEPLOY.glob("prometheus/*.yml")]
    texts += [query for _, query in metrics_fixture.list_panel_queries()]
    assert set(re.findall(r"\b(?:stream_explainer|process)_\w+", " ".join(texts))) <= read_golden_names()


def test_every_series_is_documented():
    manual = (ROOT / "docs/metrics.md").read_text()
    families = re.findall(r"^# TYPE stream_explainer_(\w+)", GOLDEN_PATH.read_text(), re.MULTILINE)
    assert families
    assert [name for name in families if f"| `{name}`" not in manual] == []
