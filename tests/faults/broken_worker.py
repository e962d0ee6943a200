"""`disa` with the commit order broken: outputs are committed before the rows that explain them."""

import asyncio
from dataclasses import replace

from streams.cli.main import main
from streams.worker.transactions import Transactions

commit = Transactions.commit


async def commit_in_two_parts(self, batches):
    outputs = [each for each in self._record_batches(batches) if each[0] != self._changelog]
    async with self._writer.transaction():
        await self._writer.write(outputs)
    await asyncio.sleep(0.5)
    await commit(self, {n: replace(batch, records={}) for n, batch in batches.items()})


Transactions.commit = commit_in_two_parts
main()
