"""The peer of the section on Kafka: prints how many messages a second a stock Faust agent decodes.

    python -m benchmarks.harness.faust_decoding BROKER TOPIC COUNT FOLDER

FOLDER is for Faust's own files.
"""

import asyncio
import os
import sys
import time

import faust
import msgspec


async def main(broker: str, topic: str, message_count: int, folder: str) -> None:
    """Decode that many messages, timed from the first so that joining the group does not count, and exit."""
    app = faust.App("peer", broker=f"kafka://{broker}", value_serializer="raw", web_enabled=False, datadir=folder)

    async def decode(stream: faust.Stream) -> None:
        async for number, message in stream.enumerate():
            msgspec.json.decode(message)
            if number == 0:
                began = time.monotonic()
            elif number == message_count:
                print(message_count / (time.monotonic() - began), flush=True)
                os._exit(0)

    app.agent(app.topic(topic))(decode)
    await app.start()
    await asyncio.Future()  # runs until the agent exits


if __name__ == "__main__":
    broker, topic, message_count, folder = sys.argv[1:]
    asyncio.run(main(broker, topic, int(message_count), folder))
