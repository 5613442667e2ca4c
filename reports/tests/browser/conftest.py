"""`tests/reports/page.rs` writes the pages to the folder PAGES, and runs these tests."""

import os
from pathlib import Path

import pytest
from chromium import launch
from playwright.sync_api import sync_playwright


@pytest.fixture(scope="session")
def browser():
    with sync_playwright() as playwright:
        yield launch(playwright)


@pytest.fixture
def pages():
    return Path(os.environ["PAGES"])


@pytest.fixture
def report(browser, pages):
    """Opens a page. Any console message, script error or fetch fails the test."""
    context = browser.new_context(viewport={"width": 1280, "height": 800})
    complaints = []
    context.on("console", lambda message: complaints.append(message.text))
    context.on("weberror", lambda error: complaints.append(error.error))
    context.on("request", lambda it: it.is_navigation_request() or complaints.append(it.url))

    def open_page(name, fragment=""):
        page = context.new_page()
        page.goto(f"{(pages / name).as_uri()}.html#{fragment}")
        return page

    yield open_page
    context.close()
    assert complaints == []
