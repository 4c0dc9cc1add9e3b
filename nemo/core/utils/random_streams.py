# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""The state of a process's random number generators, in plain types."""

import hashlib
import random
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

__all__ = [
    'Generator',
    'RandomStreams',
    'StreamStates',
    'generators_in',
    'mixed_seed',
    'reseed',
    'set_state',
    'state_of',
]


Generator = random.Random | torch.Generator | np.random.RandomState
StreamStates = dict[str, Any]


def mixed_seed(*parts: object) -> int:
    """A seed that every library takes, and that depends only on these numbers and words."""
    return int.from_bytes(hashlib.sha256(' '.join(map(str, parts)).encode()).digest()[:4], 'big') >> 1


def reseed(seed: int) -> None:
    """Seeds the global generators of Python, NumPy and torch."""
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def generators_in(owners: Iterable[tuple[str, object]]) -> dict[str, Generator]:
    """The generators that these named objects hold as attributes."""
    return {
        f'{owner_name}.{name}': value
        for owner_name, owner in owners
        for name, value in getattr(owner, '__dict__', {}).items()
        if type(value) in (random.Random, torch.Generator, np.random.RandomState)
    }


def state_of(generator: Any) -> Any:
    """A generator's state, which JSON can hold. The modules ``random`` and ``numpy.random`` count as generators."""
    if isinstance(generator, torch.Generator):
        return bytes(generator.get_state().numpy()).hex()
    if hasattr(generator, 'getstate'):
        return generator.getstate()
    state = generator.get_state(legacy=False)
    return state | {'state': {key: np.asarray(value).tolist() for key, value in state['state'].items()}}


def set_state(generator: Any, state: Any) -> None:
    """The inverse of ``state_of``."""
    if isinstance(generator, torch.Generator):
        generator.set_state(torch.frombuffer(bytearray.fromhex(state), dtype=torch.uint8))
    elif hasattr(generator, 'setstate'):
        generator.setstate((state[0], tuple(state[1]), state[2]))
    else:
        generator.set_state(state)


class RandomStreams:
    """The global generators, that of one GPU, and any private ones.

    Args:
        private: Generators by names that are the same in the next job.
    """

    def __init__(self, private: Mapping[str, Generator] | None = None, device: torch.device | None = None) -> None:
        self._generators = {'python': random, 'numpy': np.random, 'torch': torch.default_generator, **(private or {})}
        if device is not None and device.type == 'cuda' and torch.cuda.default_generators:
            self._generators['cuda'] = torch.cuda.default_generators[device.index or 0]

    def states(self) -> StreamStates:
        """Draws nothing, and doesn't wait for the GPU."""
        return {name: state_of(generator) for name, generator in self._generators.items()}

    def restore(self, states: StreamStates) -> None:
        """Sets each generator that has a state here."""
        for name in self._generators.keys() & states.keys():
            set_state(self._generators[name], states[name])

    @contextmanager
    def kept(self) -> Iterator[None]:
        """Undoes the draws of the block."""
        states = self.states()
        try:
            yield
        finally:
            self.restore(states)
