"""Opens a report in headless Chromium, and keeps everything that it complains of or asks for."""

import contextlib
import shutil

from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")

_QUIET = ("gpu", "quic", "background-networking", "component-update", "sync")


@contextlib.contextmanager
def chromium():
    flags = [
        "--no-first-run",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        *(f"--disable-{name}" for name in _QUIET),
    ]
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=CHROMIUM, args=flags) as browser,
    ):
        yield browser


@contextlib.contextmanager
def watched_page(browser, file, **options):
    """A blank page for `file`. Leaving fails if it logged anything, or requested anything else."""
    trouble = []

    def on_request(request):
        if request.url != file.as_uri():
            trouble.append(f"requested {request.url}")

    with browser.new_context(
        **{"offline": True, "viewport": {"width": 1280, "height": 900}} | options
    ) as context:
        page = context.new_page()
        page.on("console", lambda message: trouble.append(f"logged {message.text}"))
        page.on("pageerror", lambda error: trouble.append(f"threw {error.stack}"))
        page.on("request", on_request)
        try:
            yield page
        finally:
            assert not trouble, trouble


def load(page, file, charts=True):
    page.goto(file.as_uri())
    page.wait_for_selector("body[data-ready]", state="attached")
    if charts:
        wait_for_charts(page)


def wait_for_charts(page):
    """Those in a hidden tab are drawn only when it is chosen."""
    for chart in page.locator(".chart:visible").all():
        if chart.get_attribute("data-drawn") is None:
            chart.scroll_into_view_if_needed()
            chart.and_(page.locator("[data-drawn]")).wait_for()
