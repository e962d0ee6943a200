"""`disa`, with a rebuild that stands still after its first rows while a file `hold` exists."""

import asyncio
import sys
from pathlib import Path

from streams.cli.main import main
from streams.worker import rocksdb

HOLD = Path(sys.argv[sys.argv.index("--data-dir") + 1]).with_name("hold")
_FIRST_ROWS = 500


class HeldReader(rocksdb.Reader):
    async def read_to(self, ends):
        async for messages in super().read_to(ends):
            if len(messages) > _FIRST_ROWS and HOLD.exists():
                yield messages[:_FIRST_ROWS]
                print(f"held at {messages[0].offset} to {messages[_FIRST_ROWS - 1].offset}")
                sys.stdout.flush()
                while HOLD.exists():
                    await asyncio.sleep(0.05)
                yield messages[_FIRST_ROWS:]
            else:
                yield messages


rocksdb.Reader = HeldReader
main()
