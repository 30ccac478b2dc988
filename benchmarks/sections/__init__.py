"""The sections of docs/benchmarks.md. Each is named as its marker on the page, and its `measure` returns Markdown."""
