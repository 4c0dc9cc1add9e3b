# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""The lattice with one Triton launch for each recursion, and the choice between it and the one in PyTorch."""

import importlib
import math
from collections.abc import Sequence

import torch

from nemo.collections.asr.parts.transducer_loss.lattice import Lattice, to_device
from nemo.utils import logging, logging_mode

__all__ = ['TritonLattice', 'make_lattice']


_KERNELS = 'nemo.collections.asr.parts.transducer_loss.triton_kernels'
_DEVICE_TYPES = {'cuda'}
# The first utterance's diagonals fill a block of several warps, and go on into a second.
_TRIAL_FRAMES, _TRIAL_TOKENS = [150, 9], [135, 2]

_verdicts: dict[tuple[torch.device, tuple[tuple[int, int], ...]], bool] = {}


class TritonLattice(Lattice):
    """Gives the results of ``Lattice``, which makes several launches for each diagonal."""

    def __init__(
        self, steps: Sequence[tuple[int, int]], frames: list[int], tokens: list[int], device: torch.device
    ) -> None:
        super().__init__(steps, frames, tokens, device)
        self._kernels = importlib.import_module(_KERNELS)
        self._tables = to_device(self._steps, device), to_device(list(zip(frames, tokens, strict=True)), device)

    def log_likelihood(self) -> torch.Tensor:
        """Each utterance's log of the sum over its paths, which is -inf if it has none."""
        self._kernels.run_forward(self._arcs, self._alpha, *self._tables)
        return self._alpha[self._end_nodes]

    def find_flows(self) -> None:
        """Leaves in each arc the probability that a path takes it."""
        # Not in place: several threads may read an arc, and one could do so after another has written its flow.
        beta, flows = torch.full_like(self._alpha, -math.inf), torch.zeros_like(self._arcs)
        self._kernels.run_backward(self._arcs, self._alpha, beta, flows, *self._tables)
        self._arcs = flows


def make_lattice(
    steps: Sequence[tuple[int, int]], frames: list[int], tokens: list[int], device: torch.device
) -> Lattice:
    """A ``TritonLattice`` on a GPU where Triton is installed and passes a trial, and otherwise a ``Lattice``."""
    key = device, tuple(steps)
    if key not in _verdicts:
        _verdicts[key] = device.type in _DEVICE_TYPES and _kernels_work(steps, device)
    return (TritonLattice if _verdicts[key] else Lattice)(steps, frames, tokens, device)


def _kernels_work(steps: Sequence[tuple[int, int]], device: torch.device) -> bool:
    try:
        _trial(steps, device)
    except Exception as error:  # a broken compiler stack raises anything
        if isinstance(error, torch.OutOfMemoryError) or 'out of memory' in str(error):
            raise  # says nothing about the kernels, so the next call tries again
        if not (isinstance(error, ModuleNotFoundError) and error.name == 'triton'):
            logging.warning(
                "The lattice's Triton kernels can't be used, so NeMo gets the same results from PyTorch, more slowly. "
                f"A trial launch failed with {type(error).__name__}: {' '.join(str(error).split())[:400]}",
                mode=logging_mode.ONCE,
            )
        return False
    return True


def _trial(steps: Sequence[tuple[int, int]], device: torch.device) -> None:
    """Runs both kernels, and holds their results against those of ``Lattice`` on the host."""
    results, host = [], torch.device('cpu')
    shape = len(steps), len(_TRIAL_FRAMES), max(_TRIAL_FRAMES), max(_TRIAL_TOKENS) + 1
    scores = torch.arange(math.prod(shape), dtype=torch.float64, device=host).sin().view(shape) - 2
    for lattice_class, place in (TritonLattice, device), (Lattice, host):
        lattice = lattice_class(steps, _TRIAL_FRAMES, _TRIAL_TOKENS, place)
        for kind in range(len(steps)):
            for index, (frames, tokens) in enumerate(zip(_TRIAL_FRAMES, _TRIAL_TOKENS, strict=True)):
                cells = index, slice(frames), slice(tokens + 1)
                lattice.leaving(kind)[cells] = scores[kind][cells].to(place)
        log_likelihood = lattice.log_likelihood()
        lattice.find_flows()
        flows = [lattice.leaving(kind).flatten() for kind in range(len(steps))]
        results.append(torch.cat([log_likelihood, *flows]).to(host))
    if not torch.allclose(results[0], results[1], rtol=1e-8, atol=1e-8):
        raise ArithmeticError("the kernels' loss or gradient is wrong")
