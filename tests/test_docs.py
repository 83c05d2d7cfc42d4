"""The manual's examples run, and what it points to exists."""

import json
import re

import jsonschema
import msgspec
import pytest

from stream_explainer import SiteModel
from stream_explainer.incidents.events import build_json_schema
from stream_explainer.runtime.config import Config, load_config
from tests.services import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def find_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def parametrize_pages(language):
    return pytest.mark.parametrize(
        "page", [page for page in PAGES if find_code_blocks(page, language)], ids=lambda page: page.name
    )


@parametrize_pages("python")
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in find_code_blocks(page, "python"):
        exec(compile(block, page.name, "exec"), names)
    if "load" in names:
        assert isinstance(names["load"](), SiteModel)


@parametrize_pages("yaml")
def test_config_examples_load(page, tmp_path):
    for block in find_code_blocks(page, "yaml"):
        if re.search(r"^(\w+):", block, re.MULTILINE)[1] in Config.__struct_fields__:
            (tmp_path / "config.yaml").write_text(block)
            assert load_config(tmp_path / "config.yaml") != Config()


def test_shipped_config_loads():
    assert load_config(ROOT / "config.yaml").uses_live_references


def test_example_event_matches_schema():
    [example] = find_code_blocks(ROOT / "docs/events.md", "json")
    jsonschema.validate(json.loads(example), build_json_schema())


def test_every_setting_is_documented():
    types = msgspec.json.schema(Config, schema_hook=lambda kind: {"type": "string"})["$defs"].values()
    words = set(re.findall(r"\w+", "".join(page.read_text() for page in PAGES)))
    assert {key for definition in types for key in definition.get("properties", ())} - words == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_named_tests_exist(page):
    text = page.read_text()
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
    tests = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    assert [name for name in re.findall(r"`(test_\w+)`", text) if f"def {name}(" not in tests] == []
