"""disa-client, as an ad server's team installs it."""

import shutil
import subprocess
import sys
import tomllib
import venv

import pytest

from tests.streams.client.test_lookup_cases import blocks
from tests.support.deployment import Deployment
from tests.support.paths import ROOT

INSTALL = [sys.executable, "-m", "uv", "pip", "install", "-c", ROOT / "constraints.txt"]


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def test_the_two_distributions_agree_on_versions():
    paths = ROOT / "pyproject.toml", ROOT / "disa-client/pyproject.toml"
    full, client = (tomllib.loads(path.read_text())["project"] for path in paths)
    extras = [each for extra in client["optional-dependencies"].values() for each in extra]
    assert {*client["dependencies"], *extras} - {"redis>=8.1"} < set(full["dependencies"])
    assert all(client[name] == full[name] for name in ("version", "requires-python"))


@pytest.mark.slow
def test_it_installs_alone_from_git(tmp_path, redis):
    source, unwanted = (
        tmp_path / "source",
        shutil.ignore_patterns("__pycache__", "build", "*.egg-info"),
    )
    shutil.copytree(ROOT / "disa-client", source / "disa-client", ignore=unwanted)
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
    assert not list(site.glob("aiokafka*"))


@pytest.mark.parametrize("module", ["disa_client", "streams.client"])
def test_a_client_changes_no_other_library(broker, tmp_path, module):
    code = f"""
import aiokafka, sys
def members():
    spaces = [m for name, m in sys.modules.items() if name.startswith("aiokafka")]
    spaces += [c for m in spaces for c in vars(m).values() if isinstance(c, type)]
    return {{(space, name): value for space in spaces for name, value in vars(space).items()}}
before = members()
from {module} import Client
with Client(broker={broker.address!r}):
    after = members()
print([place for place, value in before.items() if after[place] is not value])
"""
    with Deployment(broker.address, tmp_path) as site:
        site.create(actions=1, control=1, status=1)
        prefix = f"DISA_TOPIC_PREFIX={site.settings.topic_prefix}"
        assert run("env", prefix, sys.executable, "-c", code, cwd=tmp_path) == "[]"
