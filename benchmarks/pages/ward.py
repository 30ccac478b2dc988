"""Times the ward page with 2,000 simulated ICU patients, and measures what its polls cost the server.

Run it as `python -m benchmarks.pages.ward`. It needs Chromium and Linux.
"""

import random
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import httpx
import msgspec
from playwright.sync_api import Page

from benchmarks.harness.bedside import VITAL_SIGNS, VitalSign, build_measurement
from benchmarks.harness.markdown import format_figure, format_table
from benchmarks.harness.processes import read_cpu_seconds
from benchmarks.sections.service.long_stay import CREATININE
from tests.support.browser import VIEWPORTS, open_browser
from tests.support.identity_provider import EVERYTHING, TOKENS, bearing
from tests.support.processes import Server
from wardcast.records.times import HOUR
from wardcast.simulation import fhir_resources
from wardcast.simulation.ward import SIMULATION_START
from wardcast.store.sql.bulk import batched

PATIENT_IDS = [f"sim-{number}" for number in range(2000)]
UNIT_COUNT = 50
HOURS = 6
ILL_PATIENT_IDS = set(PATIENT_IDS[::13])
ILL_SIGNS = [
    VitalSign("8867-4", 128, "/min"),
    VitalSign("8478-0", 58, "mm[Hg]"),
    VitalSign("9279-1", 31, "/min"),
    VitalSign("8310-5", 39, "Cel"),
]
PAGE_LOADS = 5
IDLE_POLLS = 300
CHANGED_POLLS = 10
POLL_SECONDS = 2
# The promise settles in the frame after the one in which the element was painted.
WAIT_FOR_ELEMENT = """async (selector) => {
  while (!document.querySelector(selector)) await new Promise(requestAnimationFrame);
  await new Promise(requestAnimationFrame);
  return performance.now();
}"""


def build_events() -> Iterator[bytes]:
    """Yield the admissions, and then each hour's vital signs. One patient in 13 is ill in the last two hours."""
    birth_years = random.Random(0)
    for number, patient_id in enumerate(PATIENT_IDS):
        person = fhir_resources.build_patient(patient_id, "female", f"{birth_years.randrange(1940, 2000)}-01-01")
        stay = fhir_resources.build_icu_stay(patient_id, SIMULATION_START, None, f"ICU {number % UNIT_COUNT}")
        yield from map(msgspec.json.encode, (person, stay))
        yield build_measurement(patient_id, CREATININE, SIMULATION_START)
    for hour in range(HOURS):
        for patient_id in PATIENT_IDS:
            is_ill = hour >= HOURS - 2 and patient_id in ILL_PATIENT_IDS
            for sign in ILL_SIGNS if is_ill else VITAL_SIGNS:
                yield build_measurement(patient_id, sign, SIMULATION_START + hour * HOUR + HOUR // 2)


def read_cpu_milliseconds(server: Server) -> float:
    """Return the processor time that the server has used, in all its threads."""
    return 1000 * read_cpu_seconds(server.process.pid)


def time_page_load(server: Server, page: Page, path: str, selector: str) -> tuple[float, float, float]:
    """Return the milliseconds from navigation to a painted element, and the server's and page's CPU time in them."""
    page.goto("/health")
    devtools = page.context.new_cdp_session(page)
    devtools.send("Performance.enable", {"timeDomain": "threadTicks"})
    cpu_before = read_cpu_milliseconds(server)
    page.goto(path, wait_until="commit")
    milliseconds = page.evaluate(WAIT_FOR_ELEMENT, selector)
    server_milliseconds = read_cpu_milliseconds(server) - cpu_before
    metrics = {metric["name"]: metric["value"] for metric in devtools.send("Performance.getMetrics")["metrics"]}
    devtools.detach()
    return milliseconds, server_milliseconds, 1000 * metrics["TaskDuration"]


def measure_poll(server: Server, client: httpx.Client, path: str, query: dict[str, str], *, is_idle: bool) -> float:
    """Return the server's processor milliseconds for a poll that finds nothing changed, or one that builds it all."""
    headers = {"if-none-match": client.get(path, params=query).headers["etag"]} if is_idle else {}
    count = IDLE_POLLS if is_idle else CHANGED_POLLS
    cpu_before = read_cpu_milliseconds(server)
    statuses = {client.get(path, params=query, headers=headers).status_code for _ in range(count)}
    if statuses != {304 if is_idle else 200}:
        raise SystemExit(f"The polls were answered with {statuses}.")
    return (read_cpu_milliseconds(server) - cpu_before) / count


def measure(server: Server) -> str:
    """Fill the server's ward, and return the figures as Markdown."""
    server.http.headers.update(bearing(EVERYTHING))
    for model in ("icu-sepsis", "icu-kidney"):
        server.http.post("/model/alerts", params={"model": model}, json={"on": True}).raise_for_status()
    for batch in batched(build_events(), 2000):
        server.http.post("/fhir", content=b"\n".join(batch), timeout=600).raise_for_status()

    with open_browser() as browser, browser.new_page(base_url=server.url, viewport=VIEWPORTS["desktop"]) as page:
        page.goto("/sign-in?next=/health")
        page.get_by_label("Token").fill(EVERYTHING)
        page.keyboard.press("Enter")
        page.wait_for_url("/health")
        first_load, *later_loads = (time_page_load(server, page, "/", "#patients > li") for _ in range(1 + PAGE_LOADS))
        cookies = {cookie["name"]: cookie["value"] for cookie in page.context.cookies()}
    ward = server.http.get("/ward").json()
    if ward["in_care"] != len(PATIENT_IDS) or ward["counts"]["unknown"]:
        raise SystemExit(f"Some patients have no risk, so the times would flatter: {ward['counts']}")

    load_rows = [
        ["first after a start", *map(format_figure, first_load)],
        [
            f"median of the next {PAGE_LOADS}",
            *(format_figure(median(column)) for column in zip(*later_loads, strict=True)),
        ],
    ]
    poll_rows = []
    with httpx.Client(base_url=server.url, cookies=cookies, timeout=60, trust_env=False) as client:
        for name, query in (("all units", {}), ("one unit of 40", {"unit": "ICU 0"})):
            idle, changed = (measure_poll(server, client, "/ward", query, is_idle=is_idle) for is_idle in (True, False))
            share_of_core = f"{idle / (1000 * POLL_SECONDS):.2%}"
            poll_rows.append([name, format_figure(idle), share_of_core, format_figure(changed)])
    loads = format_table(["page load", "until painted, ms", "server's CPU, ms", "page's CPU, ms"], load_rows)
    polls = format_table(["a poll of", "idle, CPU ms", "share of a core", "after a change, CPU ms"], poll_rows)
    return f"{loads}\n\n{polls}"


def main() -> None:
    """Print the figures."""
    with TemporaryDirectory() as folder:
        options = ("--model", "acute-care", "--clock", "events", "--store", Path(folder) / "ward.db")
        with Server("serve", *options, WARDCAST_TOKENS=TOKENS, WARDCAST_PATIENCE="10min") as server:
            print(measure(server))


if __name__ == "__main__":
    main()
