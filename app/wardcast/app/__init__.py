"""What each command does, as functions that take plain values and return results.

This is the one package that may import all four services, so it is also the composition root.

- `wiring` builds the running services, in one process or one to a process.
- `workflows` reads and writes files: fit, predict, validate, check, replay and the like.
- `questions` asks a network or a model for posteriors and explanations.
- `operations` inspects and steers a store that is in service.
- `demo` runs the simulated wards.

Nothing here parses arguments or prints. `wardcast.cli` does both. A parameter named `location` is a store's: a SQLite
file's path, or a postgresql:// URL.
"""
