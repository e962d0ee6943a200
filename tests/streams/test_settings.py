import re

import pytest

from streams.errors import DisaError
from streams.process.children import environment
from streams.settings import Settings, load
from tests.support.paths import ROOT


@pytest.fixture
def config(tmp_path):
    return tmp_path / "disa.toml"


def test_flags_win_over_variables_which_win_over_the_file(config, monkeypatch):
    config.write_bytes(b'\xef\xbb\xbfbroker = "file:1"\r\ngrace_s = 1\r\nidle_s = 2\r\n')
    monkeypatch.setenv("DISA_BROKER", "variable:1")
    monkeypatch.setenv("DISA_GRACE_S", "5")
    monkeypatch.setenv("DISA_DELTAS", "[1, 2]")
    settings = load(config, broker="flag:1")
    assert (settings.broker, settings.grace_s, settings.idle_s) == ("flag:1", 5, 2)
    assert settings.deltas == (1, 2)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("windows_s = 5", "'windows_s'.*did you mean window_s"),
        ("exploration = 1.5", "exploration"),
        ("window_s = nan", "window_s"),
        ("partitions = true", "partitions"),
        ('mode = "on"', "mode"),
        ("deltas = [0.5, 2]", "deltas.*must be 1"),
        ("gap_edges_s = [900, 60]", "gap_edges_s"),
        ("window_s = ", "disa.toml"),
        ('sasl_password = "hunter2"', "DISA_SASL_PASSWORD"),
    ],
)
def test_a_bad_file_is_an_error_that_names_the_key(config, text, cause):
    config.write_text(text)
    with pytest.raises(DisaError, match=cause) as error:
        load(config)
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("DISA_STATE", "3", "DISA_STATE"),
        ("DISA_STATES", "x", "states"),
        ("DISA_DELTAS", "1,2", "deltas"),
    ],
)
def test_a_bad_variable_is_an_error_that_names_it(monkeypatch, name, value, cause):
    monkeypatch.setenv(name, value)
    with pytest.raises(DisaError, match=cause):
        load()


def test_a_child_process_gets_the_same_settings(monkeypatch):
    settings = load(salt='1 "two"', deltas=[1, 3], sasl_password="s3cret", ssl_ca_file="ca.pem")
    for name, value in environment(settings).items():
        monkeypatch.setenv(name, value)
    assert load().model_dump() == settings.model_dump()


def test_the_manual_lists_every_setting():
    page = (ROOT / "docs/settings.md").read_text()
    assert set(Settings.model_fields) <= set(re.findall(r"`(\w+)`", page))
