"""The `wardcast` command with faults injected, which `Cluster.start` runs in place of the real one.

The environment variable FAULTS holds JSON with any of:

- `shift`: milliseconds to add to the wall clock. A message's `received` header then replaces the broker's timestamp;
- `steps`: [step, action] pairs, fired in turn, each once. An action is raise, kill or freeze;
- `unchecked`: true to remove the check on the stored offsets.
"""

import json
import os
import pkgutil
import signal
import sys
import threading
import time
from functools import partial

STEPS = {
    "ingest": {
        "events read": "wardcast.ingest.transport.kafka_relay:KafkaRelay._read_events",
        "facts published": "wardcast.service.kafka.publisher:KafkaPublisher.send_all",
        "offsets claimed": "wardcast.store.feeds.partitions:lock_at_offsets",
        "offsets stored": "wardcast.store.feeds.partitions:save",
        "dead letters stored": "wardcast.store.feeds.dead_letters:save",
        "committed": "sqlalchemy.engine.default:DefaultDialect.do_commit",
        "watermarks published": "wardcast.ingest.transport.kafka_relay:KafkaRelay.handle",
    },
    "updater": {
        "facts read": "wardcast.updater.runners.kafka_consumer:FactsConsumer._decode",
        "offsets claimed": "wardcast.store.feeds.partitions:lock_at_offsets",
        "offsets stored": "wardcast.store.feeds.partitions:save",
        "resources stored": "wardcast.store.records.resources:add",
        "patients locked": "wardcast.store.records.patients:lock",
        "slices stored": "wardcast.store.records.slices:rewrite",
        "lessons stored": "wardcast.store.learning.lessons:add",
        "risks stored": "wardcast.store.records.patients:save",
        "clock moved": "wardcast.store.registry.models:advance_clock",
        "committed": "sqlalchemy.engine.default:DefaultDialect.do_commit",
        "cache written": "wardcast.store.caching.redis_cache:RedisCache.put_risks",
    },
}
"""For each service, the steps of a commit in order. A batch reaches a step when the function named returns."""

REVISION = {
    "lessons claimed": "wardcast.store.learning.lessons:claim_for_revision",
    "version published": "wardcast.store.registry.versions:publish",
}
"""The steps of a revision, in the same form."""


def call_after(target, hook):
    """Patch the function named `module:Class.function` or `module:function`, so that `hook` is given each result."""
    module, _, path = target.partition(":")
    *class_names, function_name = path.split(".")
    owner = pkgutil.resolve_name(f"{module}:{'.'.join(class_names)}")
    original = getattr(owner, function_name)

    def patched(*arguments, **options):
        result = original(*arguments, **options)
        hook(result)
        return result

    setattr(owner, function_name, patched)


def plant_faults(service, pending_faults):
    """Make each [step, action] fire in turn. Those in a commit wait for a batch that is not empty."""
    steps = STEPS[service] | REVISION
    batch = threading.local()

    def record_batch(read_result):
        resources = read_result.resources if service == "ingest" else read_result[:1]
        batch.has_facts = any(map(len, resources))

    def fire_if_next(step, _result):
        if not pending_faults or pending_faults[0][0] != step:
            return
        if step not in REVISION and not getattr(batch, "has_facts", False):
            return
        _, action = pending_faults.pop(0)
        print(json.dumps({"fault": step}), file=sys.stderr, flush=True)
        if action == "raise":
            raise RuntimeError(step)
        # Sent to this thread. If it were sent to the process, this thread might run on past the step.
        signal.raise_signal(signal.SIGKILL if action == "kill" else signal.SIGSTOP)

    reading_function = next(iter(steps.values()))
    call_after(reading_function, record_batch)
    for step, target in steps.items():
        call_after(target, partial(fire_if_next, step))


def shift_wall_clock(milliseconds):
    """Move this process's clock. The broker's does not move, so take each time of receipt from a header instead."""
    real_time_ns = time.time_ns
    time.time_ns = lambda: real_time_ns() + milliseconds * 10**6
    for module_name in ("kafka_relay", "record_reading"):
        module = pkgutil.resolve_name(f"wardcast.ingest.transport.{module_name}")
        module.read_receipt_time = lambda record: int(dict(record.headers)["received"])


if __name__ == "__main__":
    from wardcast.cli.main import main

    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    faults = json.loads(os.environ["FAULTS"])
    if "shift" in faults:
        shift_wall_clock(faults["shift"])
    if faults.get("steps"):
        plant_faults(service=sys.argv[2], pending_faults=faults["steps"])  # the arguments are `run SERVICE ...`
    if faults.get("unchecked"):
        pkgutil.resolve_name("wardcast.store.feeds.partitions").check_offsets = lambda *_: None
    main()
