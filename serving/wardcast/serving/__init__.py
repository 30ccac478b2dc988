"""The service that answers for risks: the HTTP API, CDS Hooks, the web pages and the delivery of alerts.

It reads what the updater (the service that computes risks) has stored, and never imports the updater. A request goes
from `routes` or `pages`, through `access`, which checks and audits the caller's right to a patient, to `risks`, which
builds the answer. `alerts` holds the background jobs. `wardcast.app.wiring.web_app` puts the parts together.
"""
