"""Prints the medians of the named cases. All figures are simulated."""

from typing import Annotated

import typer

from benchmarks.medians import chosen, print_medians


def main(
    names: Annotated[
        list[str] | None, typer.Argument(help="Only these cases, or real_traffic.")
    ] = None,
    seeds: int = 3,
    episodes: Annotated[int, typer.Option(help="How many to log.")] = 50_000,
) -> None:
    from benchmarks.gains.cases import CASES, Size
    from benchmarks.gains.traffic import real_traffic

    cases = chosen([*CASES, real_traffic], names) if names else CASES
    print_medians(cases, seeds, Size(logged=episodes))


if __name__ == "__main__":
    typer.run(main)
