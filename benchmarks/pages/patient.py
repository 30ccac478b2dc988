"""Times the page of a simulated 30-day stay that is monitored by the minute, and measures what its polls cost.

Run it as `python -m benchmarks.pages.patient`. It needs Chromium and Linux.
"""

from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.harness.markdown import format_figure, format_table
from benchmarks.pages.ward import PAGE_LOADS, POLL_SECONDS, measure_poll, time_page_load
from benchmarks.sections.service.long_stay import DAYS, PATIENT_ID, build_batches
from tests.support.browser import VIEWPORTS, open_browser
from tests.support.processes import Server
from wardcast.records.times import MINUTE

OVERVIEW_PATH = f"/patients/{PATIENT_ID}/overview"


def measure(server: Server) -> str:
    """Send the stay, and return the figures as Markdown."""
    for _, events in build_batches(MINUTE):
        server.http.post("/fhir", content=b"\n".join(events), timeout=600).raise_for_status()

    loads = []
    with open_browser() as browser, browser.new_page(base_url=server.url, viewport=VIEWPORTS["desktop"]) as page:
        for _ in range(1 + PAGE_LOADS):
            loads.append(time_page_load(server, page, f"/pages/patient/{PATIENT_ID}", ".lane"))
            page.wait_for_load_state("networkidle")
    if not server.http.get(OVERVIEW_PATH).json()["reasons"]:
        raise SystemExit("The patient has no risk to explain, so the times would flatter.")

    load_rows = [
        ["first after a start", *map(format_figure, loads[0])],
        [f"median of the next {PAGE_LOADS}", *(format_figure(median(row)) for row in zip(*loads[1:], strict=True))],
    ]
    poll_rows = []
    for name, span in (("the last 24 hours", "24h"), (f"all {DAYS} days", "all")):
        query = {"span": span}
        idle, changed = (
            measure_poll(server, server.http, OVERVIEW_PATH, query, is_idle=is_idle) for is_idle in (True, False)
        )
        poll_rows.append([name, format_figure(idle), f"{idle / (1000 * POLL_SECONDS):.2%}", format_figure(changed)])
    load_table = format_table(["page load", "until painted, ms", "server's CPU, ms", "page's CPU, ms"], load_rows)
    poll_table = format_table(["a poll of", "idle, CPU ms", "share of a core", "after a change, CPU ms"], poll_rows)
    return f"{load_table}\n\n{poll_table}"


def main() -> None:
    """Print the figures."""
    with TemporaryDirectory() as folder:
        options = ("--model", "acute-care", "--clock", "events", "--store", Path(folder) / "stay.db")
        with Server("serve", *options, WARDCAST_PATIENCE="10min") as server:
            print(measure(server))


if __name__ == "__main__":
    main()
