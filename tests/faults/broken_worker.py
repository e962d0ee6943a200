"""`disa` with the commit order broken: outputs are committed before the rows that explain them."""

import asyncio

from streams.cli.main import main
from streams.worker.task import StreamTask


async def commit_in_two_parts(self, batch, writer):
    *outputs, rows = self._record_batches(batch)
    async with writer.transaction():
        await writer.write(outputs)
    await asyncio.sleep(0.5)
    async with writer.transaction():
        return await writer.write([rows])


StreamTask._commit = commit_in_two_parts
main()
