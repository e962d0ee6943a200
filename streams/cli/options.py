"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Config = Annotated[
    Path | None, typer.Option("--config", metavar="FILE", help="A TOML file of settings.")
]
Broker = Annotated[
    str | None, typer.Option("--broker", metavar="HOST:PORT", help="The Kafka broker.")
]
DataDir = Annotated[
    Path, typer.Option("--data-dir", metavar="DIR", help="This process's own folder.")
]
FixedModel = Annotated[
    Path | None,
    typer.Option("--model", metavar="FILE", help="Serve this model, and take up no other."),
]
Data = Annotated[
    str,
    typer.Option(
        "--data", metavar="SOURCE", help="Trajectories: a file, a replay, an export, or `kafka`."
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
HttpPortOption = Annotated[
    int | None,
    typer.Option("--http-port", metavar="PORT", help="Serve /metrics, /healthz and /readyz."),
]
LogFormatOption = Annotated[
    str | None, typer.Option("--log-format", metavar="text|json", help="How to write the log.")
]
