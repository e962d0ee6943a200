"""disa-client, as an ad server's team installs it."""

import shutil
import subprocess
import sys
import tomllib
import venv
from importlib.metadata import distributions

import pytest

from tests.streams.client.test_lookup_cases import blocks
from tests.support.paths import ROOT

INSTALL = [sys.executable, "-m", "uv", "pip", "install", "-c", ROOT / "constraints.txt"]


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def test_the_two_distributions_agree_on_versions():
    paths = ROOT / "pyproject.toml", ROOT / "disa-client/pyproject.toml"
    full, client = (tomllib.loads(path.read_text())["project"] for path in paths)
    assert set(client["dependencies"]) < set(full["dependencies"])
    assert all(client[name] == full[name] for name in ("version", "requires-python"))


@pytest.mark.slow
def test_it_installs_alone_from_git_and_shares_no_file_with_the_service(tmp_path, redis):
    source, unwanted = tmp_path / "source", shutil.ignore_patterns("__pycache__", "build", "dist")
    for name in ("streams", "disa-client"):
        shutil.copytree(ROOT / name, source / name, symlinks=True, ignore=unwanted)
    author = "-c", "user.name=tests", "-c", "user.email=tests@localhost"
    for command in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "All"]):
        run("git", *command, cwd=source)
    venv.create(tmp_path / "venv", symlinks=True)
    python, (site,) = tmp_path / "venv/bin/python", tmp_path.glob("venv/lib/*/site-packages")
    url = f"disa-client @ git+{source.as_uri()}#subdirectory=disa-client"
    run(*INSTALL, "--python", python, url, cwd=tmp_path)
    size = sum(path.stat().st_size * (3 if path.suffix == ".py" else 1) for path in site.rglob("*"))
    assert size < 60e6  # with room for the byte code that pip would add

    (example,) = blocks("serving.md", "python")
    mapping = 'fields.ts = {from = "a.b", timezone = "Asia/Tokyo"}'
    (tmp_path / "disa.toml").write_text(f'[[source]]\ntopic = "t"\nkind = "click"\n{mapping}')
    code = example.replace("redis://127.0.0.1:6379", redis.url)
    code += "from streams.client import Client\nprint(delta, Client('disa.toml').connected)"
    assert run(python, "-I", "-c", code, cwd=tmp_path) == "1.0 False"

    (client,) = distributions(name="disa-client", path=[str(site)])
    assert {file.parts[0] for file in client.files}.isdisjoint({"streams", "disa"})
    shutil.copytree(source / "streams", site / "streams")  # where disa-streams puts it
    which = "import streams.client as c; print(c.__file__.split('/')[-3])"
    assert run(python, "-I", "-c", which, cwd=tmp_path) == "streams"
    for file in site.glob("streams/**/*.py"):  # a removal may leave the folders
        file.unlink()
    assert run(python, "-I", "-c", which, cwd=tmp_path) == "disa_client"
