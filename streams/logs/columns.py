"""Which column of a table holds which field."""

from collections.abc import Mapping, Sequence

from streams.logs.errors import LogError, quoted
from streams.logs.options import FIELDS, LogFormat, fold_name

_PAPER_COLUMNS = {
    "user_id": "user_id",
    "request_id": "session_id",
    "ts": "session_time",
    "scenario": "scenario_id",
    "category_id": "cate_leaf_id",
    "item_id": "item_id",
    "price": "price",
    "pctr": "pctr",
    "pcvr": "cvr",
    "bid": "ppc",
    "pv": "pv",
    "clk": "clk",
    "buycnt": "buycnt",
}
_REQUIRED = ("type", "ts", "user_id", "category_id")
_GIVE_A_CATEGORY = {"candidates", "item_id", "impression_id"}


def wanted_columns(log_format: LogFormat) -> dict[str, str | int]:
    """Return the columns that a table must have, by field."""
    if log_format.paper:
        return dict(_PAPER_COLUMNS)
    given = {name: column for name, column in log_format.columns.items() if column is not None}
    return {name: name for name in _REQUIRED} | given


def locate_columns(log_format: LogFormat, header: Sequence[str], width: int) -> dict[str, int]:
    """Return each field's index. Fields that no option places are found by their own names."""
    wanted = wanted_columns(log_format)
    found = {
        name: index
        for name, column in wanted.items()
        if (index := _index(column, header, width)) is not None
    }
    for name in () if log_format.paper else FIELDS:
        if name not in wanted and name not in log_format.columns:
            index = _index(name, header, width)
            if index is not None and index not in found.values():
                found[name] = index
    missing = {name: column for name, column in wanted.items() if name not in found}
    if (
        found.keys() & _GIVE_A_CATEGORY
        and not log_format.paper
        and "category_id" not in log_format.columns
    ):
        missing.pop("category_id", None)
    if missing:
        raise LogError(_explain(missing, header, width, log_format.paper))
    return found


def _index(column: str | int, header: Sequence[str], width: int) -> int | None:
    if isinstance(column, int):
        return column - 1 if column <= width else None
    exact = [index for index, name in enumerate(header) if name.strip() == column]
    key = fold_name(column)
    matches = exact or [
        index for index, name in enumerate(header) if key and fold_name(name) == key
    ]
    if len(matches) > 1:
        raise LogError(
            f"columns {matches[0] + 1} and {matches[1] + 1} are both named {column!r}. "
            "Choose one by its position with --columns."
        )
    return matches[0] if matches else None


def _explain(
    missing: Mapping[str, str | int], header: Sequence[str], width: int, paper: bool
) -> str:
    absent = ", ".join(
        str(column) if paper or column == name else f"{name} ({column!r})"
        for name, column in missing.items()
    )
    names = ", ".join(quoted(name) for name in header[:30])
    present = f"Its columns are {names}" if header else f"It has {width} columns and no header"
    fix = (
        "--format disa-paper needs the header of the paper's log."
        if paper
        else "Place each field with --columns FIELD=COLUMN, by header name or by position from 1."
    )
    return f"no column for {absent}. {present}. {fix}"
