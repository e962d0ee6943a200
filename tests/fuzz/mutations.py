"""Damages a message: its bytes, or one value in it, so that the rest still parses."""

import json

from msgspec import msgpack

_NUMBERS = [0, 1, -1, 2, 255, 2**31, 2**53, 2**63 - 1, -(2**63), 2**64 - 1, 0.5, -0.0, 1e-320]
_FLOATS = [1e15, 1e100, 1e308, -1e308, float("inf"), float("nan")]
_TEXTS = ["", " ", "*", "0", "1e999", "\0", "é\u202e", "x" * 5_000, "2025-02-30T00:00:00Z"]
_ODD = [*_NUMBERS, *_FLOATS, *_TEXTS, None, True, [], {}, [[]], [None], {"": None}]


def damage_bytes(rng, raw):
    raw = bytearray(raw)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at, size = rng.randrange(len(raw) + 1), rng.choice([1, 1, 2, 8, 64])
        here = raw[at : at + size]
        flipped = bytes(byte ^ (1 << rng.randrange(8)) for byte in here[:1]) + here[1:]
        odd = [b"", here * 2, flipped, flipped, rng.randbytes(size), b"\\ud800", b"[" * 2_000]
        raw[at : at + size] = rng.choice(odd)
    return bytes(raw)


def damage_value(rng, value):
    """A copy, in which one part is gone, doubled or odd."""
    if not (isinstance(value, dict | list) and value) or rng.random() < 0.08:
        near = [-value, value + 1] if type(value) in (int, float) and abs(value) < 2**62 else []
        return rng.choice(near if near and rng.random() < 0.3 else _ODD)
    value = value.copy()
    place = rng.choice(list(value)) if isinstance(value, dict) else rng.randrange(len(value))
    if (draw := rng.random()) < 0.08:
        del value[place]
    elif draw < 0.16 and isinstance(value, list):
        value.insert(place, value[place])
    else:
        value[place] = damage_value(rng, value[place])
    return value


def damage_json(rng, raw):
    if rng.random() < 0.3:
        return damage_bytes(rng, raw)
    return json.dumps(damage_value(rng, json.loads(raw))).encode()


def damage_msgpack(rng, raw):
    if rng.random() < 0.4 or not raw:
        return damage_bytes(rng, raw)
    return msgpack.encode(damage_value(rng, msgpack.decode(raw)))
