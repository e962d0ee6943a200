"""Log files as people save them, turned into events in order of time, kind and id."""

from streams.logs.errors import LogError
from streams.logs.options import LogFormat
from streams.logs.sorted_log import SortedLog

__all__ = ["LogError", "LogFormat", "SortedLog"]
