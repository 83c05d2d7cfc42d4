"""The `text` commands, and the CSV files that they read."""

import csv
import gzip
import json
import os

import pytest

from stream_explainer.text.csv_reader import SAMPLE_ALERTS_PATH, read_labelled_texts
from tests.recording import run_command
from tests.services import browser

MARKUP = "<script>document.title='x'</script><img src=x> [red]disk[/red] \x1b[2J\x9b\u202e space\nfull"


def test_train_explain_and_report(tmp_path):
    model = tmp_path / "model.sem"
    assert run_command("text", "train", SAMPLE_ALERTS_PATH, "-o", model).returncode == 0
    lines = run_command(
        "text", "explain", "--model", model, "--input", SAMPLE_ALERTS_PATH, "--json"
    ).stdout.splitlines()
    assert [json.loads(line)["text"] for line in lines] == read_labelled_texts(SAMPLE_ALERTS_PATH)[0]
    keys = ["text", "label", "margin", "pertinent_positives", "pertinent_negatives"]
    assert list(json.loads(lines[0])) == keys
    assert "no evidence" in run_command("text", "explain", "--model", model, "zebra").stdout
    report = run_command("text", "report", "--model", model, SAMPLE_ALERTS_PATH).stdout
    assert all(part in report for part in ("Accuracy", "Bias", "Confusion matrix", "pairs", "Against"))


def test_terminal_output_escapes_control_characters(text_model_path):
    explain = "text", "explain", "--model", text_model_path, MARKUP
    output = run_command(
        *explain, env=os.environ | {"FORCE_COLOR": "1", "TERM": "xterm", "NO_COLOR": ""}
    ).stdout
    assert "[red]\x1b[1;30;43mdisk\x1b[0m[/red] \\x1b[2J\\x9b\\u202e" in output.splitlines()[0]
    line = run_command(*explain, "--json").stdout
    assert line.isascii() and json.loads(line)["text"] == MARKUP


def test_pages_escape_markup(tmp_path):
    file, model, label = tmp_path / "texts.csv", tmp_path / "model.sem", "<img src=y>"
    with file.open("w", newline="") as stream:
        csv.writer(stream).writerows([("text", "label"), (MARKUP, label), ("link down", "network")])
    run_command("text", "train", file, "-o", model)
    run_command("text", "explain", "--model", model, "--input", file, "--report", tmp_path / "texts.html")
    run_command("text", "report", "--model", model, file, "--report", tmp_path / "report.html")
    with browser.launch_browser() as chromium:
        page = chromium.new_page()
        for name in ("report.html", "texts.html"):
            page.goto((tmp_path / name).as_uri())
            assert page.locator("img, script").count() == 0
            assert label in page.inner_text("main")
        assert page.locator(".words").first.text_content() == MARKUP
        assert page.locator(".words").last.locator("mark").all_inner_texts() == ["link", "down"]


def test_csv_dialects_and_label_spellings(tmp_path):
    file = tmp_path / "export.csv.gz"
    file.write_bytes(gzip.compress('\ufeffTickets\r\nLabel;Text\r\n\r\na;"#1; ""full"""\r\nb;x\r\n'.encode()))
    assert read_labelled_texts(file) == (['#1; "full"', "x"], ["a", "b"])
    file.write_text("text,label\na,disk\nb,DISK.\nc,disk\nd,net\n")
    assert read_labelled_texts(file, ["Net"])[1] == ["disk", "disk", "disk", "Net"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"text,label\ndisk,a\nlink,\n", "line 3: it has no label"),
        (b"body,kind\ndisk,a\n", "text,label"),
        (gzip.compress(b"text,label\ndisk,a\n")[:-9], "cut or damaged"),
    ],
    ids=["no label", "no header", "truncated"],
)
def test_invalid_file_prints_one_error(tmp_path, content, message):
    (tmp_path / "texts.csv").write_bytes(content)
    result = run_command("text", "train", tmp_path / "texts.csv", "-o", tmp_path / "model.sem")
    assert (result.returncode, len(result.stderr.splitlines())) == (2, 1)
    assert message in result.stderr
