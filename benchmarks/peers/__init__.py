"""The peers. Each is a program that takes its settings from DISA_* variables."""

import sys
import time

FAUST_LOG_LEVEL = "info"
"""The tutorial's. At a quieter level Faust builds every debug record, to turn its spinner."""


def say(word: str, *more: float) -> None:
    """Tells the rig that a point is reached, with the CPU time so far and the time of day."""
    print(f"\n@{word}", time.process_time(), time.time(), *more, file=sys.__stdout__, flush=True)
