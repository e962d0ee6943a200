"""Fits SPOVA by Q-learning against a frozen target."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from disa.arrays import Floats, Ints, first_rows
from disa.config import LearnConfig
from disa.methods.spova.q_network import LEAST_PRODUCT, QNetwork
from disa.transitions import Transitions

HIDDEN = (64, 64)
BATCH_ROWS = 512
LEARNING_RATE = 3e-3
SYNC_EVERY = 25
_OWN_SHARE = 0.3


def fit_spova(
    rows: Transitions, allowed: tuple[bool, ...], config: LearnConfig, seed: int
) -> QNetwork:
    """Minimise the squared Bellman residual of Eq. 8 over rows whose actions are all allowed."""
    torch.set_num_threads(1)
    rng = np.random.default_rng(seed)
    policy = _untrained(rows, allowed, config, rng)
    inputs = policy.network_inputs(rows.belief, rows.context)
    network = _Network(policy, inputs, rows.belief.shape[1])
    optimiser, sampler = torch.optim.Adam(network.parameters), _Sampler(rows.action, rng)
    for done in range(0, config.policy_steps, SYNC_EVERY):
        drawn = sampler.draw(min(SYNC_EVERY, config.policy_steps - done) * BATCH_ROWS)
        targets = _targets(network.frozen(), rows.take(drawn), config.gamma)
        columns = (inputs[drawn], rows.action[drawn], targets)
        split = (torch.split(torch.from_numpy(column), BATCH_ROWS) for column in columns)
        for step, (batch, action, target) in enumerate(zip(*split, strict=True), start=done):
            loss = torch.nn.functional.mse_loss(network.q_values(batch, action), target)
            optimiser.param_groups[0]["lr"] = LEARNING_RATE * (1 - step / config.policy_steps)
            optimiser.zero_grad()
            torch.autograd.backward(loss)
            optimiser.step()
    return network.frozen()


class _Sampler:
    """Draws an action in proportion to the root of its count, and then one of its rows.

    Most of a log is the greedy δ, yet each choice turns on how well the others are known.
    """

    def __init__(self, action: Ints, rng: np.random.Generator) -> None:
        self._by_action, self._rng = np.argsort(action, kind="stable"), rng
        self._counts = np.bincount(action)

    def draw(self, count: int) -> Ints:
        roots = np.sqrt(self._counts)
        action = self._rng.choice(len(roots), count, p=roots / roots.sum())
        place = first_rows(self._counts)[action] + self._rng.integers(self._counts[action])
        return self._by_action.take(place)


def _targets(frozen: QNetwork, rows: Transitions, discount: float) -> Floats:
    """r + γ V(b'), and r alone on a terminal row. Q is net of υ, so nothing needs compensating."""
    onward = frozen.q_values(rows.next_belief, rows.next_context)[:, list(frozen.allowed)]
    targets: Floats = rows.reward + discount * np.where(rows.terminal, 0, onward.max(axis=1))
    return (targets / frozen.reward_unit).astype(np.float32)


class _Network:
    """The policy's layers as tensors. It learns on centred inputs, and `frozen` undoes that."""

    def __init__(self, policy: QNetwork, inputs: Floats, states: int) -> None:
        self._policy, self._states = policy, states
        self._centre = torch.from_numpy(inputs.mean(axis=0, dtype=np.float64).astype(np.float32))
        self._weights = [torch.tensor(each, requires_grad=True) for each in policy.weights]
        self._biases = [torch.tensor(each, requires_grad=True) for each in policy.biases]
        self.parameters = self._weights + self._biases

    def q_values(self, inputs: Tensor, action: Tensor) -> Tensor:
        """Eq. 8 less υ for the actions taken, with the norm in log space."""
        hidden = inputs - self._centre
        for weight, bias in zip(self._weights[:-1], self._biases[:-1], strict=True):
            hidden = torch.nn.functional.linear(hidden, weight, bias).relu_()
        eta = torch.addmm(self._biases[-1][:, None], self._last_weight(), hidden.T)
        eta = eta.view(len(self._policy.deltas), -1, self._states, len(inputs))
        products = (eta * inputs[:, : self._states].T.contiguous()).sum(dim=2)
        taken = products.gather(0, action.expand(1, products.shape[1], -1))[0]
        offset, power = self._policy.offset, self._policy.power
        logs = (taken + offset).clamp(min=LEAST_PRODUCT).log()
        return ((power * logs).logsumexp(dim=0) / power).exp() - offset

    def _last_weight(self) -> Tensor:
        """Pulls each action's weights towards the actions' mean.

        Any weights can still be reached, but what the actions share is learned sooner than how
        they differ, which is where a few lucky purchases would do harm.
        """
        own = self._weights[-1].view(len(self._policy.deltas), -1)
        return own.mean(dim=0).lerp(own, _OWN_SHARE).view_as(self._weights[-1])

    def frozen(self) -> QNetwork:
        layers = (*self._weights[:-1], self._last_weight())
        weights = [each.detach().numpy().copy() for each in layers]
        biases = [each.detach().numpy().copy() for each in self._biases]
        biases[0] -= weights[0] @ self._centre.numpy()
        return replace(self._policy, weights=tuple(weights), biases=tuple(biases))


def _untrained(
    rows: Transitions, allowed: tuple[bool, ...], config: LearnConfig, rng: np.random.Generator
) -> QNetwork:
    """A network whose Q is near 0 everywhere, with units and υ taken from the data."""
    states = rows.belief.shape[1]
    reward_unit = max(float(np.sqrt(np.square(rows.reward).mean())), 1e-100)
    offset = _offset(rows, config.gamma) / reward_unit
    widths = (states + rows.context.shape[1], *HIDDEN, len(allowed) * config.vectors * states)
    weights = [rng.uniform(-1, 1, (out, into)) / np.sqrt(into) for into, out in pairwise(widths)]
    biases = [rng.uniform(-1, 1, out) / np.sqrt(into) for into, out in pairwise(widths)]
    weights[0][:, states + 1 :] = 0  # a scenario that the data hardly holds acts as the rest do
    biases[-1][:] = offset * (config.vectors ** (-1 / config.power) - 1)
    ratios = rows.context[:, :1][rows.context[:, :1] > 0]
    return QNetwork(
        deltas=config.deltas,
        allowed=allowed,
        weights=tuple(each.astype(np.float32) for each in weights),
        biases=tuple(each.astype(np.float32) for each in biases),
        offset=offset,
        power=config.power,
        reward_unit=reward_unit,
        ratio_unit=max(float(np.median(ratios)), 1e-12) if len(ratios) else 1.0,
        ratio_max=float(ratios.max(initial=0)),
    )


def _offset(rows: Transitions, discount: float) -> float:
    """υ, which must keep Q + υ positive.

    It covers the largest reward, and four times what the best constant action loses over an
    episode's discounted length.
    """
    horizon = 1 / (1 - discount * (1 - rows.terminal.mean()))
    best = max(rows.reward[rows.action == action].mean() for action in np.unique(rows.action))
    return float(np.abs(rows.reward).max() + 4 * horizon * max(0.0, -best))
