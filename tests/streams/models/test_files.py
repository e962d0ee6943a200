import re
from dataclasses import replace

import pytest

from disa.config import LearnConfig
from streams.errors import DisaError
from streams.models.files import read_model, settings_for, write_model
from streams.serving import learn_config
from streams.settings import Settings
from tests.support.paths import FIXTURES


def model_with(deltas, folder):
    model = read_model(FIXTURES / "model-v1.json")
    write_model(replace(model, policy=replace(model.policy, deltas=deltas)), folder / "model.json")
    return read_model(folder / "model.json")


def test_the_service_and_the_library_learn_under_the_same_defaults():
    assert learn_config(Settings(requests=True, spend_target="none")) == LearnConfig(requests=True)


def test_settings_in_seconds_reach_the_round_in_milliseconds():
    config = learn_config(Settings(window_s=2, gap_edges_s=(0.5, 3), states=4))
    assert (config.window_ms, config.gap_edges_ms, config.states) == (2_000, (500, 3_000), 4)


def test_a_model_file_brings_its_own_deltas(tmp_path):
    assert settings_for(model_with((0.5, 1.0, 2.0), tmp_path), Settings()).deltas == (0.5, 1, 2)


@pytest.mark.parametrize(
    ("deltas", "rule"), [((0.1, 2.0, 10.0), "must be 1"), ((0.0, 1.0, 10.0), "above 0")]
)
def test_deltas_that_cannot_be_served_are_refused_by_name(tmp_path, deltas, rule):
    model = model_with(deltas, tmp_path)
    with pytest.raises(DisaError, match=f"deltas = {re.escape(str(list(deltas)))}.*{rule}"):
        settings_for(model, Settings())
