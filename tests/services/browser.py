"""The Chromium on PATH, driven by Playwright with background networking disabled."""

import contextlib
import shutil

lazy from playwright.sync_api import sync_playwright

_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def find_chromium():
    return next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


@contextlib.contextmanager
def launch_browser():
    if not find_chromium():
        raise FileNotFoundError(
            "There is no chromium on PATH. Install it, as with `apt-get install chromium`."
        )
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_chromium(), args=_FLAGS)
        with contextlib.closing(browser):
            yield browser
