"""The only code that imports Faust. Its tests watch each private name that it uses."""

from streams.worker.faust_bridge.app import BatchApp

__all__ = ["BatchApp"]
