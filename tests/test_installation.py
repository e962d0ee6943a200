"""The service as a user installs it: from a wheel, with only what it declares."""

import ast
import random
import re
import shutil
import sys
import tomllib
import venv
from base64 import b64encode
from importlib.metadata import packages_distributions

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.streams.client.test_distribution import INSTALL, run
from tests.support import oracle, shop
from tests.support.commands import outputs
from tests.support.paths import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
PACKAGES = ("disa", "streams", "disa-client")


def names(requirements):
    return {re.split(r"[^\w-]", each)[0].lower().replace("_", "-") for each in requirements}


def test_whatever_the_source_imports_is_declared():
    imported = set()
    for path in (path for folder in PACKAGES for path in (ROOT / folder).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                modules = [node.module] if hasattr(node, "module") else [a.name for a in node.names]
                imported |= {module.partition(".")[0] for module in modules}
    imported -= {*sys.stdlib_module_names, "disa", "disa_client", "streams"}
    extras = [PROJECT["optional-dependencies"][name] for name in ("d3rlpy", "minari", "gymnasium")]
    declared = names(sum(extras, PROJECT["dependencies"]))
    providers = packages_distributions()
    assert {name for name in imported if names(providers[name]).isdisjoint(declared)} == set()


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The `disa` of an empty environment. It has no torch, which only learning needs."""
    folder = tmp_path_factory.mktemp("installed")
    source, unwanted = folder / "source", shutil.ignore_patterns("__pycache__", "*.egg-info")
    for name in PACKAGES:
        shutil.copytree(ROOT / name, source / name, ignore=unwanted)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    run(sys.executable, "-m", "uv", "build", "--wheel", source, "-o", folder, cwd=folder)
    venv.create(folder / "venv", symlinks=True)
    (folder / "without.txt").write_text("torch; python_version < '0'")
    options = "--python", folder / "venv/bin/python", "--override", "without.txt"
    run(*INSTALL, *options, *folder.glob("*.whl"), cwd=folder)
    return folder / "venv/bin/disa"


@pytest.mark.slow
@pytest.mark.parametrize("form", [*shop.FORMATS, "parquet"])
def test_every_format_is_read(installed, registry, tmp_path, form):
    events = shop.shop_log(random.Random(0), 20)
    records, log = shop.nested(events), tmp_path / "log"
    if form == "parquet":
        pq.write_table(pa.Table.from_pylist(records), log)
    else:
        values = shop.serialised(form, registry, records)
        log.write_bytes(b"\n".join(values if form == "json" else map(b64encode, values)))
    sources = shop.sources(files="log", format="json" if form == "parquet" else form)
    given = {"schema_registry_url": registry.url, "catalog": shop.write_catalog(tmp_path)}
    config = shop.write_config(tmp_path / "disa.toml", sources, **shop.TIMES | given)
    run(installed, "replay", log, "--out", "run", "--no-learn", "--config", config, cwd=tmp_path)
    assert oracle.comparable(*outputs(tmp_path / "run")) == shop.wanted(events)
