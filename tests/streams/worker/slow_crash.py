"""`disa`, with a worker that reports often, and is slow to learn that a write was rejected."""

import asyncio

from streams.cli.main import main
from streams.errors import DisaError
from streams.kafka.writer import Writer
from streams.worker import service

write = Writer.write


async def write_and_fail_late(self, record_batches):
    try:
        return await write(self, record_batches)
    except DisaError:
        await asyncio.sleep(2)
        raise


Writer.write, service.STATUS_EVERY_S = write_and_fail_late, 0.05
main()
