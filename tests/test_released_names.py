"""Programs that follow the docs go on importing what those show."""

from pkgutil import resolve_name

import pytest

RELEASED = {
    "streams": (
        "Driver Driver.send Driver.advance Driver.read Driver.counts Driver.default_plan "
        "Driver.learn Driver.control Driver.model"
    ),
    "streams.client": (
        "ActionCache Client Client.lookup Client.rank Client.connected DisaError "
        "RedisClient RedisClient.lookup RedisClient.rank RedisClient.connected RedisClient.close "
        "click_prices"
    ),
    "streams.export.weights": "write_q_network_model",
    "disa.learn": "LearnConfig LearnConfig.for_recipe fit_estimator learn_round train_policy",
    "disa.lift": "UserTotals lift",
    "disa.model": "Model ModelError Model.track Model.decide Model.loads Model.dumps",
    "disa.steps": "Trajectories Trajectories.from_records",
    "disa.transitions": "build_transitions",
    "disa.study.world": "COSTLY REFERENCE",
    "disa.study.three_topics": "play_plans",
    "disa.study.play": "log_trajectories score",
    "disa.study.envs.adapter": "GymEnvironment",
    "disa.study.envs.catalogue": "BUILT_IN",
    "disa.study.envs.interface": "Environment",
}


@pytest.mark.parametrize("module", RELEASED)
def test_every_released_name_imports(module):
    for name in RELEASED[module].split():
        assert resolve_name(f"{module}:{name}") is not None
