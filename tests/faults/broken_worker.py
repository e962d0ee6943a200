"""`disa` with the commit order broken: outputs are committed before the rows that explain them.

The first worker to have rewards stops between the two, since a random kill might miss that moment.
"""

import sys
from dataclasses import replace
from pathlib import Path

from streams.cli.main import main
from streams.errors import DisaError
from streams.worker.transactions import Transactions

commit = Transactions.commit
stopped = Path(sys.argv[sys.argv.index("--data-dir") + 1]).with_name("stopped-once")


async def commit_in_two_parts(self, batches):
    outputs = [each for each in self._record_batches(batches) if each[0] != self._changelog]
    async with self._writer.transaction():
        await self._writer.write(outputs)
    if any(batch.records["rewards"] for batch in batches.values()) and not stopped.exists():
        stopped.touch()
        raise DisaError("stopping between the two commits")
    await commit(self, {n: replace(batch, records={}) for n, batch in batches.items()})


Transactions.commit = commit_in_two_parts
main()
