"""JMESPath expressions, compiled to functions of a record.

The library's interpreter takes microseconds for each node. Paths, constants, equality and logic,
which make up most mappings, therefore become direct look-ups; any other node is left to the
library. Both give the same value for any record.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from jmespath.visitor import Options, TreeInterpreter

from streams.jmespath_functions import Functions
from streams.source_settings import Node, syntax_tree

Lookup = Callable[[Any], Any]
EVALUATION_ERRORS = (ValueError, TypeError, ArithmeticError, RecursionError)
"""What a lookup raises for a value that its functions or comparisons do not take."""

EVERY_FIELD = "*"
_READING_ALL = ("keys", "values", "length", "merge", "to_string")
_CHAINS = ("subexpression", "index_expression", "pipe")
_LEFT_FIRST = (*_CHAINS, "projection", "filter_projection", "value_projection", "flatten")
_interpret: Callable[..., Any] = TreeInterpreter(Options(custom_functions=Functions())).visit


def compile_expression(expression: str) -> Lookup:
    return _compile(syntax_tree(expression))


def compile_skipping(expression: str, is_absent: Callable[[Any], bool]) -> Lookup:
    """A value that `is_absent` counts as null, so that `a || b` goes on to `b`."""
    lookups = list(map(_compile, _alternatives(syntax_tree(expression))))

    def first_given(record: Any) -> Any:
        for lookup in lookups:
            if is_true(value := lookup(record)) and not is_absent(value):
                return value
        return None

    return first_given


def _alternatives(node: Node) -> list[Node]:
    call = node["value"] if node["type"] == "function_expression" else None
    if node["type"] == "or_expression" or call == "not_null":
        return [each for child in node["children"] for each in _alternatives(child)]
    return [node]


def fields_read(expression: str) -> set[str]:
    """The keys that it names at any depth, with `EVERY_FIELD` if it may read others too."""
    return _fields(syntax_tree(expression))


def _fields(node: Node) -> set[str]:
    call = node["value"] if node["type"] == "function_expression" else None
    own = {node["value"]} if node["type"] == "field" else set()
    if node["type"] in ("value_projection", "current") or call in _READING_ALL:
        own.add(EVERY_FIELD)
    return own.union(*(_fields(child) for child in node["children"] if isinstance(child, dict)))


def names_entered(expression: str) -> set[str]:
    """The keys of the record that the expression looks inside, as `lines` in `lines[0].sku`."""
    return _entered(syntax_tree(expression))


def _entered(node: Node) -> set[str]:
    if node["type"] in _LEFT_FIRST:
        return _names(node)
    children = [child for child in node["children"] if isinstance(child, dict)]
    return {name for child in children for name in _entered(child)}


def names_read(expression: str) -> set[str]:
    """The keys of the record itself that the expression names."""
    return _names(syntax_tree(expression))


def is_true(value: object) -> bool:
    """As JMESPath has it: 0 is true."""
    return bool(value) or (value == 0 and value is not False)


def _names(node: Node) -> set[str]:
    if node["type"] == "field":
        return {node["value"]}
    if node["type"] == "expref":
        return set()
    children = node["children"][:1] if node["type"] in _LEFT_FIRST else node["children"]
    return {name for child in children if isinstance(child, dict) for name in _names(child)}


def _compile(node: Node) -> Lookup:
    kind, children = node["type"], node["children"]
    if (path := _path(node)) is not None:
        return _follow(path)
    if kind == "literal":
        return lambda _: node["value"]
    if kind == "not_expression":
        negated = _compile(children[0])
        return lambda record: not is_true(negated(record))
    if kind in ("or_expression", "and_expression"):
        return _either(_compile(children[0]), _compile(children[1]), kind == "or_expression")
    if kind == "comparator" and node["value"] in ("eq", "ne") and _is_text(children[1]):
        left, text, equal = _compile(children[0]), children[1]["value"], node["value"] == "eq"
        return lambda record: (left(record) == text) is equal
    return partial(_interpret, node)


def _is_text(node: Node) -> bool:
    return node["type"] == "literal" and isinstance(node["value"], str)


def _either(left: Lookup, right: Lookup, stop_at: bool) -> Lookup:
    def lookup(record: Any) -> Any:
        value = left(record)
        return value if is_true(value) is stop_at else right(record)

    return lookup


def _path(node: Node) -> tuple[str | int, ...] | None:
    """The keys and indexes, if the node is nothing else."""
    if node["type"] in ("field", "index"):
        return (node["value"],)
    if node["type"] not in _CHAINS:
        return None
    paths = [_path(child) for child in node["children"]]
    return None if None in paths else tuple(step for path in paths for step in path or ())


def _follow(path: tuple[str | int, ...]) -> Lookup:
    def by_keys(value: Any) -> Any:
        try:
            for key in path:
                value = value.get(key)
        except AttributeError:  # only an object has `get`
            return None
        return value

    def by_keys_and_indexes(value: Any) -> Any:
        for step in path:
            if isinstance(step, str):
                value = value.get(step) if type(value) is dict else None
            else:
                inside = type(value) is list and -len(value) <= step < len(value)
                value = value[step] if inside else None
        return value

    return by_keys if all(isinstance(step, str) for step in path) else by_keys_and_indexes
