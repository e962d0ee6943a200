"""The table and the plot of `disa evaluate --frontier`."""

from pathlib import Path
from typing import Any

import typer
from rich.console import Console
from rich.table import Table

from streams.errors import DisaError

_HEADINGS = ("Spend", "Revenue", "ROI", "Multiplier", "Gain from moving spend")


def show_frontier(frontier: dict[str, Any], plot: Path) -> None:
    table = Table(box=None, pad_edge=False)
    for heading in _HEADINGS:
        table.add_column(heading, justify="right")
    for level in frontier["levels"]:
        figures = f"× {level['spend']:.2f}", f"{level['revenue'] - 1:+.0%}", f"{level['roi']:.2f}"
        moved = "-" if level["moved"] is None else f"{level['moved']:.0%}"
        table.add_row(*figures, f"{level['multiplier']:.3g}", moved)
    typer.echo(
        f"\nThe frontier of {'caused' if frontier['caused'] else 'credited'} revenue, against δ = 1"
    )
    Console(highlight=False).print(table)
    if frontier["caused"]:
        typer.echo(
            "The last column is the part of the gain that comes from moving spend between "
            'categories. It is lost with spend_scope = "category".'
        )
    typer.echo("\n".join([*frontier["notes"], f"The plot is in {plot}."]))


def plot_frontier(frontier: dict[str, Any], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 4.2), layout="constrained")
    axes = figure.subplots()
    axes.plot(*zip(*frontier["curve"], strict=True), marker=".", label="The policy")
    axes.plot(1, 1, "ko", label="δ = 1")
    axes.axline((0, 0), (1, 1), color="0.6", linestyle=":", label="The same ROI as δ = 1")
    axes.set(xlabel="Spend, as a multiple of δ = 1's", ylabel="Revenue, as a multiple of δ = 1's")
    axes.set_title(f"{'Caused' if frontier['caused'] else 'Credited'} revenue by spend")
    axes.grid(alpha=0.3)
    axes.legend()
    try:
        figure.savefig(path, dpi=110)
    except (OSError, ValueError) as error:
        raise DisaError(f"cannot write the plot to {path}: {error}") from None
