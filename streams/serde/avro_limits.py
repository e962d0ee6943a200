"""Holds an Avro record to the limits on depth and values, which fastavro has none of.

A recursive type can overflow its stack, and an array of nulls can hold any number in a few bytes.
Most schemas can do neither. A record of the others is walked first, with nothing converted.
"""

from functools import cached_property
from math import inf
from typing import Any

from streams.messages.inputs import MAX_DEPTH, MAX_VALUES
from streams.serde.limits import too_deep, too_many_values

_FIXED_SIZES = {"null": 0, "boolean": 1, "float": 4, "double": 8}
_RECORDS = ("record", "error")


class AvroLimits:
    def __init__(self, schema: Any, named: dict[str, Any]) -> None:
        """Both as fastavro has parsed them."""
        self._schema, self._named = schema, named
        self._widths: dict[str, float] = {}

    def check(self, data: bytes, start: int = 0) -> None:
        """Raises `Refusal`, or `IndexError` for a record that is cut off."""
        if (len(data) - start + 1) * self._values_in_a_byte > MAX_VALUES:
            _Walk(data, start, self._named).over(self._schema, 0)

    @cached_property
    def _values_in_a_byte(self) -> float:
        return self._width(self._schema, 0)

    def _width(self, schema: Any, depth: int) -> float:
        """How many values it has with one element in each array. Infinite if that is no bound."""
        if depth > MAX_DEPTH:
            return inf
        if isinstance(schema, list):
            return max((self._width(branch, depth + 1) for branch in schema), default=1)
        schema = _resolved(schema, self._named)
        if schema["type"] in _RECORDS:
            if (name := schema["name"]) not in self._widths:
                self._widths[name] = inf  # should it hold itself
                fields = [self._width(field["type"], depth + 1) for field in schema["fields"]]
                self._widths[name] = 1 + sum(fields)
            return self._widths[name]
        if (element := schema.get("items", schema.get("values"))) is None:
            return 1
        width = 1 + self._width(element, depth + 1)
        return inf if width == inf or self._takes_no_byte(element) else width

    def _takes_no_byte(self, schema: Any) -> bool:
        if isinstance(schema, list):
            return False
        schema = _resolved(schema, self._named)
        if schema["type"] in _RECORDS:
            return all(self._takes_no_byte(field["type"]) for field in schema["fields"])
        return bool(schema["type"] == "null" or schema.get("size") == 0)


def _resolved(schema: Any, named: dict[str, Any]) -> Any:
    return named.get(schema) or {"type": schema} if isinstance(schema, str) else schema


class _Walk:
    def __init__(self, data: bytes, start: int, named: dict[str, Any]) -> None:
        self._data, self._at, self._named = data, start, named
        self._values = 0

    def over(self, schema: Any, depth: int) -> None:
        self._values += 1
        if depth > MAX_DEPTH:
            raise too_deep()
        if self._values > MAX_VALUES:
            raise too_many_values()
        while isinstance(schema, list):
            schema = schema[self._length()]
        schema = _resolved(schema, self._named)
        if (kind := schema["type"]) in _RECORDS:
            for field in schema["fields"]:
                self.over(field["type"], depth + 1)
        elif kind in ("array", "map"):
            self._elements(schema, depth)
        elif kind in ("string", "bytes"):
            self._skip(self._length())
        elif kind in ("int", "long", "enum"):
            self._number()
        else:
            self._skip(schema["size"] if kind == "fixed" else _FIXED_SIZES[kind])

    def _elements(self, schema: Any, depth: int) -> None:
        while count := self._number():
            if count < 0:
                self._number()  # the block's size in bytes
            for _ in range(abs(count)):
                if schema["type"] == "map":
                    self._skip(self._length())
                self.over(schema["values" if schema["type"] == "map" else "items"], depth + 1)

    def _skip(self, size: int) -> None:
        self._at += size

    def _length(self) -> int:
        if (length := self._number()) < 0:
            raise IndexError("a length is negative")
        return length

    def _number(self) -> int:
        number = 0
        for shift in range(0, 70, 7):
            byte, self._at = self._data[self._at], self._at + 1
            number |= (byte & 0x7F) << shift
            if byte < 0x80:
                return (number >> 1) ^ -(number & 1)
        raise IndexError("a number is too long")
