"""Regenerate incident.png from the demo. In the repository root: .venv/bin/python -m docs.images.remake"""

import io
import subprocess
import tempfile
from pathlib import Path

from PIL import Image

from tests.services.browser import launch_browser
from tests.services.deployment import COMMAND

WIDTH = 1040

with tempfile.TemporaryDirectory() as directory, launch_browser() as browser:
    report = Path(directory, "demo.html")
    subprocess.run([COMMAND, "demo", "--report", report], check=True, stdout=subprocess.DEVNULL)
    page = browser.new_page(viewport={"width": WIDTH, "height": 1200}, device_scale_factor=1.5)
    page.goto(report.as_uri())
    page.locator(".row", has_text="memleak").click()
    plots_box = page.locator(".figures").bounding_box()
    screenshot = page.screenshot(
        clip={"x": 0, "y": 0, "width": WIDTH, "height": plots_box["y"] + plots_box["height"] + 11}
    )
    quantized = (
        Image.open(io.BytesIO(screenshot)).convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE, kmeans=3)
    )
    quantized.save(Path(__file__).with_name("incident.png"), optimize=True)
