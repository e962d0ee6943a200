"""`disa sources check`, `disa skip` and `disa forget`."""

import asyncio
from pathlib import Path
from typing import Annotated

import typer

from disa_client.control import skip_setting
from streams.cli.options import Broker, Config
from streams.errors import DisaError
from streams.lines import bounded_lines
from streams.settings import load

sources = typer.Typer(
    name="sources", help="Try the mappings of your own topics and files.", no_args_is_help=True
)


@sources.command()
def check(
    files: Annotated[
        list[Path] | None, typer.Argument(help="Check these files, and no topic.")
    ] = None,
    sample: Annotated[int, typer.Option(min=1, help="Records of each topic or file.")] = 1_000,
    show: Annotated[int, typer.Option(min=0, help="Records to show for each source.")] = 2,
    timezone: Annotated[str | None, typer.Option(metavar="NAME", help="As for replay.")] = None,
    decimal: Annotated[str | None, typer.Option(metavar="MARK", help="As for replay.")] = None,
    encoding: Annotated[str | None, typer.Option(metavar="NAME", help="As for replay.")] = None,
    broker: Broker = None,
    config: Config = None,
) -> None:
    """Show what each source makes of a sample. Writes nothing, and exits with 1 on a refusal."""
    from streams.catalog import read_catalog
    from streams.logs import LogFormat
    from streams.ops.records.source_check import Checker, check_lines, files_to_check

    settings = load(config, broker=broker)
    log_format = LogFormat.from_options(timezone=timezone, decimal=decimal, encoding=encoding)
    paths = files_to_check(settings, files or [])
    checker = Checker(settings, read_catalog(settings), sample, show)
    topics = () if files else settings.source_topics
    checks = [each for topic in topics for each in checker.topic(topic)]
    checks += [each for path in paths for each in checker.file(path, log_format)]
    print("\n".join(check_lines(checks)))
    raise typer.Exit(0 if all(each.passed for each in checks) else 1)


def skip(
    topic: Annotated[str, typer.Argument(help="Its full name, as `disa status` gives it.")],
    partition: Annotated[int, typer.Argument(min=0)],
    offset: Annotated[int, typer.Argument(min=0)],
    broker: Broker = None,
    config: Config = None,
) -> None:
    """Pass over a record whose schema the registry will not give. It becomes a dead letter."""
    from streams.kafka.control import send_control

    settings = load(config, broker=broker)
    if topic not in settings.source_topics:
        raise DisaError(f"no [[source]] reads the topic {topic}")
    asyncio.run(send_control(settings, {skip_setting(topic, partition, offset): True}, "disa skip"))
    print("Stored. If the partition is held at that record, it goes on within seconds.")


def forget(
    users: Annotated[
        list[str] | None, typer.Argument(metavar="USER...", help="Each a user_id or a customer_id.")
    ] = None,
    file: Annotated[
        typer.FileBinaryRead | None,
        typer.Option("--file", metavar="FILE", help="One id a line; - is standard input."),
    ] = None,
    broker: Broker = None,
    config: Config = None,
) -> None:
    """Erase users from the table, the actions, the learner's sample and later exports."""
    from streams.rollout import forget as erasure

    settings = load(config, broker=broker)
    try:
        listed = b"".join(bounded_lines(file, file.name)).decode("utf-8-sig") if file else ""
    except UnicodeError:
        raise DisaError("the file of ids is not UTF-8: save it as that, one id a line") from None
    if "\0" in listed:
        raise DisaError("the file of ids looks like UTF-16: save it as UTF-8, one id a line")
    ids = dict.fromkeys(filter(None, [*(users or ()), *map(str.strip, listed.splitlines())]))
    if not ids:
        raise DisaError("name a user, or give --file")
    print("\n".join(asyncio.run(erasure.forget(settings, ids))))
