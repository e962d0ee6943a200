"""Every method, by the name that the setting `recipe` and a model file give it.

A method is imported only when it is asked for, so that reading the settings needs no NumPy.
"""

from functools import cache
from pkgutil import resolve_name
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from disa.method import Method

METHODS = {
    "censored": "disa.methods.planning.method:CENSORED",
    "funnel": "disa.methods.spova.method:FUNNEL",
    "paper": "disa.methods.spova.method:PAPER",
}


@cache
def method_of(recipe: str) -> "Method":
    method: Method = resolve_name(METHODS[recipe])
    return method


def default_recipe(*, requests: bool) -> str:
    return "funnel" if requests else "censored"
