"""What keeps the source to one design."""

import re
import subprocess

from disa.method_table import METHODS
from streams.fields import AD_FIELDS, KIND_FIELDS
from streams.messages import inputs
from tests.support.commands import disa
from tests.support.paths import ROOT

SOURCE = [
    path
    for folder in ("disa", "streams", "disa-client")
    for path in (ROOT / folder).rglob("*")
    if path.suffix in (".py", ".html") and "study" not in path.parts
]


def holding(pattern):
    return [str(path) for path in SOURCE if re.search(pattern, path.read_text())]


def test_no_file_outside_the_study_compares_a_recipes_name():
    name = "|".join(METHODS)
    assert holding(rf"""([=!]=|\bin) [(\[{{]?["']({name})["']""") == []


def test_nothing_asks_whether_a_setting_was_written_out():
    assert holding("model_fields_set|exclude_unset") == []


def test_the_tree_holds_no_link():
    listed = subprocess.check_output(["git", "ls-files", "--stage"], cwd=ROOT, text=True)
    assert [line for line in listed.splitlines() if line.startswith("120000")] == []


def test_each_kinds_type_has_the_fields_of_the_table():
    assert set(inputs.AdMessage.__struct_encode_fields__) == set(AD_FIELDS)
    for kind, names in KIND_FIELDS.items():
        message = getattr(inputs, f"{kind.title()}Message")
        unused = {"impression_id"} if kind == "refund" else set()
        assert set(message.__struct_encode_fields__) - unused - {"unreadable", "occurrence"} == set(
            names
        )


def test_the_command_names_its_release_and_groups_its_commands():
    release = disa("--version").stdout.split()[1]
    assert f"## {release}" in (ROOT / "CHANGELOG.md").read_text()
    shown = disa("--help").stdout
    assert "─ Commands" not in shown
    assert "[]" not in shown
