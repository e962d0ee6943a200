"""Prints the medians of the named cases."""

from typing import Annotated

import typer

from benchmarks.medians import chosen, print_medians


def main(names: Annotated[list[str] | None, typer.Argument()] = None, seeds: int = 3) -> None:
    from benchmarks.caused.cases import CASES

    print_medians(chosen(CASES, names or ["driven"]), seeds)


if __name__ == "__main__":
    typer.run(main)
