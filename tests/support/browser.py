"""Opens a running server's pages in Chromium, and checks that they are accessible."""

import shutil
from contextlib import contextmanager

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

from tests.support.processes import require

TABLET_VIEWPORT = {"width": 820, "height": 1180}
expect.set_options(timeout=60_000)


@contextmanager
def browsing(server):
    """Yield a browser page. Fail at the end on any console error, script dialog, or request to another server.

    These collect in `page.faults`, from which a test may remove those that it expects.
    """
    program = shutil.which("chromium")
    require(program, "No browser: apt-get install chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program)
        page = browser.new_page(base_url=server.url, viewport=TABLET_VIEWPORT)
        page.faults = []

        def record_console_error(message):
            if message.type == "error":
                page.faults.append(message.text)

        def record_foreign_request(request):
            if not request.url.startswith(server.url):
                page.faults.append(request.url)

        page.on("console", record_console_error)
        page.on("request", record_foreign_request)
        for event in ("pageerror", "dialog"):
            page.on(event, lambda fault: page.faults.append(fault))
        yield page
        assert page.faults == []


def assert_accessible(page):
    """Assert that axe finds no serious violation on a page, and that the page does not scroll sideways."""
    violations = Axe().run(page).response["violations"]
    serious = [violation for violation in violations if violation["impact"] in ("serious", "critical")]
    assert [(violation["id"], violation["nodes"][0]["html"]) for violation in serious] == []
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
