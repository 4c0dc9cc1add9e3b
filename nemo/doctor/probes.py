# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Whatever enters the CUDA driver. Each probe runs in a child process, so that a crash is an answer."""

import ctypes
import json
import logging
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

__all__ = ['ProbeFailed', 'answer', 'ask', 'driver', 'trial']


_ANSWER = 'answer: '
_LOSSES: dict[str, tuple[str, dict[str, Any]]] = {
    'RNNT': ('default', {}),
    'TDT': ('tdt', {'durations': [0, 1, 2]}),
    'multi-blank': ('multiblank_rnnt', {'big_blank_durations': [2]}),
}
# The child must import this NeMo, and everything else as a job would.
_START = (
    "import sys; sys.path[0] = sys.argv[1]; from nemo.doctor import probes; del sys.path[0]; "
    "probes.answer(sys.argv[2])"
)


class ProbeFailed(Exception):
    """The message completes a sentence about the probe."""


def ask(probe: str, seconds: float) -> Any:
    """The result of the function of that name.

    Raises:
        ProbeFailed: If the child crashes, raises or takes longer.
    """
    command = [sys.executable, '-c', _START, str(Path(__file__).parents[2]), probe]
    try:
        child = subprocess.run(command, capture_output=True, text=True, errors='replace', timeout=seconds, check=False)
    except subprocess.TimeoutExpired:
        raise ProbeFailed(f"didn't answer in {seconds:.0f} s") from None
    if child.returncode < 0:
        raise ProbeFailed(f"was killed by {signal.Signals(-child.returncode).name}")
    for line in child.stdout.splitlines():
        if line.startswith(_ANSWER):
            return json.loads(line.removeprefix(_ANSWER))
    raise ProbeFailed(f"failed with {''.join(child.stderr.strip().splitlines()[-1:]) or child.returncode}")


def answer(probe: str) -> None:
    """The child's side of ``ask``."""
    print(f'\n{_ANSWER}{json.dumps(globals()[probe]())}', flush=True)


def driver() -> dict[str, Any] | None:
    """Its version, its CUDA API's, the number of visible GPUs and cuInit's status. None if there is no driver."""
    try:
        cuda = ctypes.CDLL(os.environ.get('NUMBA_CUDA_DRIVER') or ('nvcuda' if os.name == 'nt' else 'libcuda.so.1'))
    except OSError:
        return None
    api, count, version = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(80)
    cuda.cuDriverGetVersion(ctypes.byref(api))
    status = cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count))
    with suppress(OSError, AttributeError):  # only the management library knows the driver's own version
        nvml = ctypes.CDLL('nvml' if os.name == 'nt' else 'libnvidia-ml.so.1')
        if not nvml.nvmlInit_v2():
            nvml.nvmlSystemGetDriverVersion(version, len(version))
    return {'version': version.value.decode() or None, 'api': api.value, 'gpus': count.value, 'status': status}


def trial() -> dict[str, str | None]:
    """Runs each transducer loss on the first GPU. Gives the warning with which it fell back, or None."""
    import torch

    from nemo.collections.asr.losses.rnnt import RNNTLoss
    from nemo.utils import logging as nemo_logging

    outcomes: dict[str, str | None] = {}
    warnings: list[str] = []

    def keep(record: logging.LogRecord) -> bool:
        warnings.append(record.getMessage())
        return True

    nemo_logging.setLevel(logging.WARNING)
    nemo_logging._logger.addFilter(keep)
    for title, (name, settings) in _LOSSES.items():
        warnings.clear()
        nemo_logging.once_logged.clear()
        logits = torch.zeros(1, 4, 2, 8 + len(settings.get('durations', ())), device='cuda', requires_grad=True)
        labels, frames, tokens = (torch.tensor(value, device='cuda') for value in ([[1]], [4], [1]))
        loss = RNNTLoss(7, loss_name=name, loss_kwargs=dict(settings))
        loss(log_probs=logits, targets=labels, input_lengths=frames, target_lengths=tokens).backward()
        torch.cuda.synchronize()
        outcomes[title] = next((warning for warning in warnings if "kernels can't" in warning), None)
    return outcomes
