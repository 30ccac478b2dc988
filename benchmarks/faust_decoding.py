"""The peer in `kafka_stack.py`: prints how many messages a second a stock Faust agent decodes.

python benchmarks/faust_decoding.py BROKER TOPIC COUNT FOLDER
"""

import asyncio
import os
import sys
import time

import faust
import msgspec


async def main(broker: str, topic: str, count: str, folder: str) -> None:
    app = faust.App("peer", broker=f"kafka://{broker}", value_serializer="raw", web_enabled=False, datadir=folder)

    @app.agent(app.topic(topic))
    async def decode(stream: faust.Stream) -> None:
        async for done, value in stream.enumerate():
            msgspec.json.decode(value)
            if done == 0:
                began = time.monotonic()
            elif done == int(count):
                print(done / (time.monotonic() - began), flush=True)
                os._exit(0)

    await app.start()
    await asyncio.Future()


asyncio.run(main(*sys.argv[1:]))
