"""The time of day. The core never reads it: whoever runs the core passes it in."""

import time


def now_ms() -> int:
    return time.time_ns() // 10**6
