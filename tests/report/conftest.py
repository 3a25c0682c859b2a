"""The fixtures of the browser tests."""

import contextlib

import pytest
from playwright.sync_api import expect

from farm.commands.report import write_report
from tests.browser import CHROMIUM, chromium, load, watched_page

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    """Playwright keeps an event loop running, so the browser must end before the tests of another file begin."""
    if not CHROMIUM:
        pytest.skip("Chromium is not installed")
    with chromium() as started:
        yield started


@pytest.fixture(scope="module")
def opened(browser, tmp_path_factory):
    """`with opened(run) as page` writes a run's report and loads it, with its charts drawn.

    `charts=False` does not wait for the charts, and other options go to the browser's context.
    Any request, console message or exception fails the test.
    """

    @contextlib.contextmanager
    def opened(run, *, base=None, charts=True, **options):
        file = tmp_path_factory.mktemp("page") / "report.html"
        write_report(run, file, base=base)
        with watched_page(browser, file, **options) as page:
            load(page, file, charts=charts)
            yield page

    return opened
