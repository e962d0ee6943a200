"""The belief against three plain counts."""

from dataclasses import replace

import numpy as np
import pytest

from disa.report.foresight import compare_foresight
from streams.models.files import read_model
from tests.support.plans import MODEL, explored


def test_the_belief_wins_where_there_is_a_hidden_state_and_neither_where_buying_is_luck():
    model, log = read_model(MODEL), explored(4_000)
    found = compare_foresight(model, log)
    assert (found.verdict, found.belief > 0.53) == ("better", True)
    firsts = log.take(log.lengths == 1)
    lucky = np.random.default_rng(0).random(len(firsts)) < 0.3
    found = compare_foresight(model, replace(firsts, purchases=lucky.astype(int)))
    assert found[:2] == pytest.approx((0.5, 0.5), abs=0.05)


def test_too_few_buyers_give_no_figure():
    assert compare_foresight(read_model(MODEL), explored(4_000).take(range(100))) is None
