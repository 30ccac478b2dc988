"""Measures Wardcast beside other libraries (its peers), on the same work in the same run.

- `sections/` has a module for each part of docs/benchmarks.md. `make bench` runs them and rewrites the page's tables.
- The scripts in this folder print the figures of other pages and of the model cards. Each gives its command at its top.
- `harness/` has what they share: data, simulated patients, servers, the peers and Markdown tables.
"""
