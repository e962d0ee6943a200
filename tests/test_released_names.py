"""Programs written against a release go on importing what it named."""

from pkgutil import resolve_name

import pytest

RELEASED = {
    "streams": "Driver Driver.send Driver.advance Driver.read Driver.counts Driver.default_plan",
    "streams.client": (
        "ActionCache Choice Client Client.lookup Client.rank Client.connected "
        "RedisClient RedisClient.lookup RedisClient.rank RedisClient.connected RedisClient.close"
    ),
    "streams.settings": "Settings",
    "streams.cli.main": "main",
    "streams.export.weights": "write_q_network_model",
    "streams.rollout.schemas": "schemas",
    "disa.learn": "Fit LearnConfig Round Trained fit_estimator learn_round train_policy",
    "disa.lift": "Contrast Lift UserTotals lift",
    "disa.model": "Decision Model ModelError Model.track Model.decide Model.loads Model.dumps",
    "disa.steps": "Trajectories Trajectories.from_records",
    "disa.transitions": "Transitions build_transitions",
    "disa.study.world": "COSTLY REFERENCE Episodes Outcomes Requests World World.reward",
    "disa.study.three_topics": "play_plans",
    "disa.study.play": "Score log_trajectories score",
    "disa.study.envs.adapter": "GymEnvironment",
    "disa.study.envs.catalogue": "BUILT_IN HELPFUL MIXED_COSTS",
    "disa.study.envs.interface": (
        "Batch Environment OutcomesOfAds RequestsWithAds ads_of draw money reward summarise"
    ),
    "disa.study.envs.learned": "Learned Replays",
    "disa.study.envs.market": "Ads Auctions Market",
    "disa.study.envs.optimum": "Optimum Solution",
    "disa.study.envs.simulator": "History Simulator log_inputs piece_lengths request_inputs",
    "disa.study.envs.simulator_fit": "auc fit_simulator",
}


@pytest.mark.parametrize("module", RELEASED)
def test_every_released_name_imports(module):
    for name in RELEASED[module].split():
        assert resolve_name(f"{module}:{name}") is not None
