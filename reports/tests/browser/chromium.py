"""Starts Chromium. As a script, `chromium.py PAGE PICTURE` takes the README's picture of a report."""

import os
import shutil
import sys
from pathlib import Path

from playwright.sync_api import Browser, Playwright, sync_playwright


def launch(playwright: Playwright) -> Browser:
    program = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    assert program, "Chromium is neither on PATH nor named by CHROMIUM"
    return playwright.chromium.launch(executable_path=program, args=["--disable-gpu", "--disable-quic"])


if __name__ == "__main__":
    with sync_playwright() as playwright:
        page = launch(playwright).new_page(viewport={"width": 1280, "height": 900}, device_scale_factor=1.5)
        page.goto(Path(sys.argv[1]).resolve().as_uri())
        page.screenshot(path=sys.argv[2])
