"""Every use of Faust's private names. tests/runtime/test_faust_bridge.py watches each of them."""

from streams.runtime.faust_bridge.app import BatchApp
from streams.runtime.faust_bridge.consumer import Run

__all__ = ["BatchApp", "Run"]
