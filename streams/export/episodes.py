"""d3rlpy and Minari exports. Each is written directly, as neither imports the other correctly."""

import importlib
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from disa.arrays import Floats, Ints
from disa.transitions import UNKNOWN_ACTION, Transitions
from streams.errors import DisaError
from streams.export.decisions import observations

_MODULES = {"d3rlpy": ("h5py",), "minari": ("minari", "h5py")}
_LARGEST_REWARD = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Episode:
    """T actions and rewards, and T + 1 observations. It is truncated unless `terminal`."""

    observations: Floats
    actions: Ints
    rewards: Floats
    terminal: bool


WriteEpisodes = Callable[[Iterable[Episode]], None]


def require_extra(format: str) -> None:
    for module in _MODULES.get(format, ()):
        try:
            importlib.import_module(module)
        except ImportError as error:
            raise DisaError(
                f"--format {format} needs an extra ({error}): pip install '.[{format}]'"
            ) from None


def episodes_of(rows: Transitions) -> list[Episode]:
    """A δ that has no index is left out, as by the learner. It truncates the run before it."""
    known = rows.action != UNKNOWN_ACTION
    ends = known & (rows.terminal | rows.truncated | ~np.roll(known, -1))
    starts = known & np.roll(ends | ~known, 1)
    seen = observations(rows.belief, rows.context)
    following = observations(rows.next_belief, rows.next_context)
    return [
        Episode(
            np.vstack([seen[first : last + 1], following[last]]),
            rows.action[first : last + 1],
            rows.reward[first : last + 1],
            bool(rows.terminal[last]),
        )
        for first, last in zip(np.flatnonzero(starts), np.flatnonzero(ends), strict=True)
    ]


@contextmanager
def d3rlpy_file(path: Path) -> Iterator[WriteEpisodes]:
    """The layout of `ReplayBuffer.dump`, version 2.1, which itself needs all episodes at once."""
    import h5py

    count = 0

    def write(episodes: Iterable[Episode]) -> None:
        nonlocal count
        for episode in episodes:
            for name, values in _d3rlpy_columns(episode).items():
                file.create_dataset(f"{name}_{count}", data=values)
            count += 1

    with h5py.File(path, "w") as file:
        yield write
        file["columns"] = ["observations", "actions", "rewards", "terminated"]
        file["num_episodes"] = count
        file["version"] = "2.1"


def _d3rlpy_columns(episode: Episode) -> dict[str, object]:
    seen, actions = episode.observations, episode.actions
    rewards = episode.rewards.clip(-_LARGEST_REWARD, _LARGEST_REWARD)
    if episode.terminal:
        seen = seen[:-1]
    else:  # d3rlpy takes only the observation from a truncated episode's last row
        actions, rewards = np.append(actions, actions[-1]), np.append(rewards, 0.0)
    return {
        "observations": seen,
        "actions": actions.astype(np.int32)[:, None],
        "rewards": rewards.astype(np.float32)[:, None],
        "terminated": episode.terminal,
    }


@contextmanager
def minari_folder(path: Path, name: str, width: int, actions: int) -> Iterator[WriteEpisodes]:
    """What Minari keeps in a dataset's `data` folder. It finds a dataset by its folder's `name`."""
    import minari
    from gymnasium.spaces import Box, Discrete
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

    def buffer(episode: Episode) -> EpisodeBuffer:
        last = np.arange(len(episode.actions)) == len(episode.actions) - 1
        return EpisodeBuffer(
            observations=episode.observations,
            actions=episode.actions,
            rewards=episode.rewards.tolist(),
            terminations=(last & episode.terminal).tolist(),
            truncations=(last & (not episode.terminal)).tolist(),
        )

    storage = MinariStorage.new(path.absolute(), Box(0, np.inf, (width,)), Discrete(actions))
    storage.update_metadata({"dataset_id": _dataset_id(name), "minari_version": minari.__version__})
    yield lambda episodes: storage.update_episodes(map(buffer, episodes))


def _dataset_id(folder: str) -> str:
    name = re.sub(r"[^\w-]", "_", folder, flags=re.ASCII)
    return f"disa/{name}" + "-v0" * (not re.search(r"-v\d+$", name))
