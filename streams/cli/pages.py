"""Writes the HTML page that a command's `--out` names."""

from pathlib import Path

from streams.errors import DisaError


def check_page_path(out: Path, *inputs: Path) -> None:
    if out.is_dir():
        raise DisaError(f"--out {out} is a folder; name a file, such as {out / 'report.html'}")
    if out.exists() and any(each.exists() and out.samefile(each) for each in inputs):
        raise DisaError(f"--out {out} is one of the inputs, and would be overwritten")


def write_page(page: str, out: Path) -> None:
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        out.write_text(page, encoding="utf-8", errors="replace")
    except OSError as error:
        raise DisaError(f"cannot write {out}: {error}") from None
