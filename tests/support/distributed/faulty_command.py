"""The `wardcast` command with faults put in. FAULTS holds JSON with any of:

- `shift`: milliseconds to add to the wall clock. A message's `received` header then stands in for the broker's;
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

# Each step is where a batch has just got to: the function that has returned.
STEPS = {
    "ingest": {
        "events read": "wardcast.ingest.transport.kafka_relay:KafkaRelay._read_events",
        "facts published": "wardcast.service.kafka.publisher:KafkaPublisher.send_all",
        "offsets claimed": "wardcast.store.feeds.partitions:lock_at_offsets",
        "offsets stored": "wardcast.store.feeds.partitions:save",
        "dead letters stored": "wardcast.store.feeds.dead_letters:save",
        "committed": "sqlalchemy.engine.default:DefaultDialect.do_commit",
        "marks published": "wardcast.ingest.transport.kafka_relay:KafkaRelay.handle",
    },
    "updater": {
        "facts read": "wardcast.updater.runners.kafka_consumer:FactsConsumer._decode",
        "offsets claimed": "wardcast.store.feeds.partitions:lock_at_offsets",
        "offsets stored": "wardcast.store.feeds.partitions:save",
        "resources stored": "wardcast.store.records.resources:add",
        "patients locked": "wardcast.store.records.patients:lock",
        "slices stored": "wardcast.store.records.slices:save",
        "lessons stored": "wardcast.store.learning.lessons:add",
        "risks stored": "wardcast.store.records.patients:save",
        "clock moved": "wardcast.store.registry.models:advance_clock",
        "committed": "sqlalchemy.engine.default:DefaultDialect.do_commit",
        "cache written": "wardcast.store.caching.redis_cache:RedisCache.put_risks",
    },
}
REVISION = {
    "lessons claimed": "wardcast.store.learning.lessons:claim_for_revision",
    "version published": "wardcast.store.registry.versions:publish",
}


def after(target, hook):
    module, _, path = target.partition(":")
    *owners, name = path.split(".")
    owner = pkgutil.resolve_name(f"{module}:{'.'.join(owners)}")
    original = getattr(owner, name)

    def wrapped(*arguments, **options):
        result = original(*arguments, **options)
        hook(result)
        return result

    setattr(owner, name, wrapped)


def plant(service, waiting):
    batch, steps = threading.local(), STEPS[service] | REVISION

    def reached(step):
        if waiting and waiting[0][0] == step and (step in REVISION or getattr(batch, "has_facts", False)):
            action = waiting.pop(0)[1]
            print(json.dumps({"fault": step}), file=sys.stderr, flush=True)
            if action == "raise":
                raise RuntimeError(step)
            # Sent to this thread. If it were sent to the process, this thread might run on past the step.
            signal.raise_signal(signal.SIGKILL if action == "kill" else signal.SIGSTOP)

    after(next(iter(steps.values())), lambda read: setattr(batch, "has_facts", bool(read[0])))
    for step, target in steps.items():
        after(target, lambda _, step=step: reached(step))


if __name__ == "__main__":
    from wardcast.cli.main import main

    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    faults, real = json.loads(os.environ["FAULTS"]), time.time_ns
    time.time_ns = lambda: real() + faults.get("shift", 0) * 10**6
    if "shift" in faults:
        pkgutil.resolve_name("wardcast.ingest.transport.kafka_relay")._receipt_time = lambda record: int(
            dict(record.headers)["received"]
        )
    if faults.get("steps"):
        plant(sys.argv[2], faults["steps"])
    if faults.get("unchecked"):
        pkgutil.resolve_name("wardcast.store.feeds.partitions").check_offsets = lambda *_: None
    main()
