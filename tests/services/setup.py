"""Fetch the servers that the tests start. `make test` runs this."""

import os
import shutil
import subprocess
import sys

from tests.services import browser, kafka, monitoring


def install_missing_packages(is_installed, *packages):
    if is_installed:
        return
    if not shutil.which("apt-get"):
        sys.exit(f"The tests need {packages[0]}. Install it, and run `make test` again.")
    apt = ["sudo"] * (os.geteuid() != 0) + ["env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
    print(f"Installing {', '.join(packages)} for the tests", flush=True)
    subprocess.run([*apt, "update"], check=True)
    subprocess.run(
        [*apt, "install", "-y", "--no-install-recommends", *packages], check=True, stdout=subprocess.DEVNULL
    )


if __name__ == "__main__":
    install_missing_packages(bool(shutil.which("mvn")), "maven", "default-jre-headless")
    kafka.fetch_jars()  # even with Docker: tests that restart or secure a broker start their own
    monitoring.fetch_binaries()
    install_missing_packages(bool(browser.find_chromium()), "chromium", "fonts-inter")
