"""A small FHIR server on loopback, with the habits and faults that real ones have. `tests/interop` has a real one."""

import json
import re
from contextlib import contextmanager
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

from tests.support.feeds import fhir
from wardcast.ingest.fhir.elements import CLINICAL_RESOURCE_TYPES
from wardcast.records.times import MINUTE, SECOND, format_instant, parse_instant


class Version(NamedTuple):
    """One write. `resource` is None for a deletion."""

    key: str
    number: int
    time: int
    resource: dict | None


def outcome(code, severity="error"):
    """Return an OperationOutcome."""
    return {"resourceType": "OperationOutcome", "issue": [{"severity": severity, "code": code, "diagnostics": "Doe"}]}


class MockFhirServer:
    """Keeps every version of its resources. Its clock is `now`, which moves only when a test moves it.

    Attributes:
        has_export, has_history: Whether it offers those.
        is_like_epic: It needs a patient in each search and a category for Observations, and ignores `_lastUpdated`.
        pages, exports: What its links lead to. Emptying one makes them expire.
        requests: The path and query of each GET.

    """

    def __init__(self):
        self.url = ""
        self.now = fhir.at(100)
        self.has_export = True
        self.has_history = True
        self.is_like_epic = False
        self.versions = []
        self.pages = {}
        self.exports = {}
        self.requests = []
        self._faults = []

    def put(self, *resources, time=None):
        """Write resources, stamped with a `time` or else now."""
        for resource in resources:
            self._write(f"{resource['resourceType']}/{resource['id']}", resource, time or self.now)

    def delete(self, resource):
        """Delete a resource."""
        self._write(f"{resource['resourceType']}/{resource['id']}", None, self.now)

    def wait(self, minutes):
        """Move the clock on."""
        self.now += minutes * MINUTE

    def fail(self, pattern, answer, times=1):
        """Answer the next GETs that match a pattern with a status, a body and any headers, or by a function.

        The function is given the usual status and body. It may return another answer.
        """
        self._faults += [(pattern, answer)] * times

    def _write(self, key, resource, time):
        number = 1 + sum(version.key == key for version in self.versions)
        meta = {"versionId": str(number), "lastUpdated": format_instant(time)}
        self.versions.append(Version(key, number, time, resource and resource | {"meta": meta}))

    def answer(self, target):
        """Return the status, body and headers for a GET."""
        self.requests.append(target)
        url = urlsplit(target)
        usual = self._route(url.path.removeprefix("/fhir/"), dict(parse_qsl(url.query)))
        for fault in self._faults:
            pattern, answer = fault
            if re.search(pattern, target):
                self._faults.remove(fault)
                return (answer(*usual[:2]) or usual) if callable(answer) else answer
        return usual

    def _route(self, path, query):
        match path.split("/"):
            case ["metadata"]:
                codes = ["read", "search-type", *["history-type"] * self.has_history]
                resources = [
                    {"type": name, "interaction": [{"code": c} for c in codes]} for name in CLINICAL_RESOURCE_TYPES
                ]
                return 200, {"resourceType": "CapabilityStatement", "rest": [{"resource": resources}]}
            case [*group, "$export"] if self.has_export:
                return self._start_export("/".join(group), query)
            case ["exports", name] if name in self.exports:
                return 200, self.exports[name]
            case ["pages", name] if name in self.pages:
                return 200, self.pages[name]
            case [resource_type, "_history"] if self.has_history:
                return self._list_history(resource_type, query)
            case [resource_type] if resource_type in CLINICAL_RESOURCE_TYPES:
                return self._search(resource_type, query)
        version = self._current().get(path)
        return (200, version.resource) if version and version.resource else (404, outcome("not-found"))

    def _current(self):
        return {version.key: version for version in self.versions}

    def _list_changed(self, resource_types, since):
        earliest = parse_instant(since) if since else 0
        current = self._current().values()
        return [
            version for version in current if version.key.split("/")[0] in resource_types and version.time >= earliest
        ]

    def _search(self, resource_type, query):
        if self.is_like_epic and not ("patient" in query and (resource_type != "Observation" or "category" in query)):
            return 400, outcome("required")
        since = None if self.is_like_epic else query.get("_lastUpdated", "").removeprefix("ge")
        resources = [version.resource for version in self._list_changed([resource_type], since) if version.resource]
        if "patient" in query:
            resources = [resource for resource in resources if _patient_of(resource) == f"Patient/{query['patient']}"]
        if "category" in query:
            resources = [resource for resource in resources if query["category"] in str(resource.get("category"))]
        entries = [{"resource": resource} for resource in resources]
        return self._paginate(entries or [{"resource": outcome("processing", "warning")}], query)

    def _list_history(self, resource_type, query):
        entries = []
        for version in reversed(self.versions):
            if version.key.startswith(f"{resource_type}/") and version.time >= parse_instant(query["_since"]):
                entries.append({"resource": version.resource} if version.resource else _deletion_entry(version))
        return self._paginate(entries, query)

    def _paginate(self, entries, query):
        """Return the first page. An empty page follows each but the last."""
        size = int(query.get("_count", 20))
        page = {"resourceType": "Bundle", "entry": entries[(len(entries) - 1) // size * size :]}
        for start in reversed(range(0, len(entries) - size, size)):
            for page_entries in ([], entries[start : start + size]):
                name = f"{len(self.requests)}-{start}-{len(page_entries)}"
                self.pages[name] = page
                page = {"resourceType": "Bundle", "link": [{"relation": "next", "url": f"{self.url}/pages/{name}"}]}
                page |= {"entry": page_entries} if page_entries else {}
        return 200, page

    def _start_export(self, group_key, query):
        versions = self._list_changed(query["_type"].split(","), query.get("_since"))
        if group_key:
            members = [member["entity"]["reference"] for member in self._current()[group_key].resource["member"]]
            versions = [
                version for version in versions if not version.resource or _patient_of(version.resource) in members
            ]
        name = f"export-{len(self.requests)}"
        manifest = {
            "transactionTime": format_instant(self.now),
            "requiresAccessToken": True,
            "output": [],
            "deleted": [],
        }
        for resource_type in query["_type"].split(","):
            if lines := [v.resource for v in versions if v.resource and v.resource["resourceType"] == resource_type]:
                manifest["output"].append(self.add_file(f"{name}-{resource_type}", lines))
        deletions = [_deletion_entry(version) for version in versions if not version.resource]
        if deletions and "_since" in query:
            bundle = {"resourceType": "Bundle", "type": "transaction", "entry": deletions}
            manifest["deleted"].append(self.add_file(f"{name}-deleted", [bundle]))
        self.exports[name] = manifest
        return 202, b"", ("content-location", f"{self.url}/exports/{name}")

    def add_file(self, name, resources):
        """Serve a file of NDJSON, and return its entry for a manifest."""
        self.exports[name] = "".join(json.dumps(resource) + "\n" for resource in resources).encode()
        return {"type": resources[0]["resourceType"], "url": f"{self.url}/exports/{name}", "count": len(resources)}


def _patient_of(resource):
    if resource["resourceType"] == "Patient":
        return f"Patient/{resource['id']}"
    return resource.get("subject", {}).get("reference")


def _deletion_entry(version):
    request = {"method": "DELETE", "url": f"{version.key}/_history/{version.number}"}
    return {"request": request, "response": {"status": "200 OK", "etag": f'W/"{version.number}"'}}


@contextmanager
def serving_fhir():
    """Yield a `MockFhirServer` that listens on a free loopback port."""
    mock = MockFhirServer()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body, *headers = mock.answer(self.path)
            self.send_response_only(status)
            for name, value in [("date", formatdate(mock.now // SECOND, usegmt=True)), *headers]:
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body if isinstance(body, bytes) else json.dumps(body, indent=1).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()
        mock.url = f"http://127.0.0.1:{server.server_port}/fhir"
        try:
            yield mock
        finally:
            server.shutdown()
