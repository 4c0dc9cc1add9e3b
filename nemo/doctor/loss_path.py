# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Works out whether the CUDA kernels or the lattice loss will compute a transducer's loss on this machine."""

import importlib.util
import platform
import runpy
from pathlib import Path
from typing import Any

from nemo.doctor.install import installed_version
from nemo.doctor.probes import ProbeFailed, ask
from nemo.doctor.report import NOTE, Finding, Report
from nemo.numba_stack import known_crash, mending_command

__all__ = ['KERNELS', 'LATTICE', 'NEITHER', 'examine']


KERNELS, LATTICE, NEITHER = 'kernels', 'lattice', 'none'
_PACKAGES = ('torch', 'lightning', 'lhotse', 'numpy', 'numba', 'numba-cuda')
_NO_DEVICE = 100  # CUDA_ERROR_NO_DEVICE
_DRIVER_SECONDS, _TRIAL_SECONDS = 60, 600
_CHECK_DRIVER = "Run nvidia-smi. If that fails too, the node needs its driver reinstalled or a reboot."

_Verdict = tuple[str, str, list[Finding]]  # the path, why, and what to change


def examine(with_trial: bool) -> Report:
    """Without a trial, the verdict rests on version numbers."""
    versions = {'python': platform.python_version()} | {name: installed_version(name) for name in _PACKAGES}
    torch_cuda, driver, is_tried = _cuda_of_torch(), None, False
    try:
        driver = ask('driver', _DRIVER_SECONDS)
    except ProbeFailed as failure:
        path, reason = NEITHER, "the driver doesn't work"
        findings = [Finding('driver', f"a process that started it {failure}", _CHECK_DRIVER)]
    else:
        without_gpu = _without_gpu(driver, torch_cuda)
        is_tried = with_trial and not without_gpu
        path, reason, findings = without_gpu or (_tried(torch_cuda) if is_tried else _predicted(driver, torch_cuda))

    facts = {'versions': versions, 'torch_cuda': torch_cuda, 'driver': driver}
    lines = [', '.join(f"{name} {version or 'not installed'}" for name, version in versions.items())]
    lines += [f"torch is built for: {f'CUDA {torch_cuda}' if torch_cuda else 'no CUDA'}"]
    lines += [f"Driver: {_described(driver)}", f"Transducer loss: {path} ({reason})"]
    return Report(facts | {'loss': {'path': path, 'reason': reason, 'tried': is_tried}}, lines, findings)


def _cuda_of_torch() -> str | None:
    spec = importlib.util.find_spec('torch')
    if spec is None or spec.origin is None:
        return None
    return runpy.run_path(str(Path(spec.origin).with_name('version.py'))).get('cuda')  # importing torch takes seconds


def _described(driver: Any) -> str:
    if driver is None:
        return "none"
    return f"{driver['version'] or 'unknown version'}, CUDA {_dotted(driver['api'])}, {driver['gpus']} visible GPU(s)"


def _dotted(api: int) -> str:
    return f'{api // 1000}.{api % 1000 // 10}'


def _without_gpu(driver: Any, torch_cuda: str | None) -> _Verdict | None:
    if driver is not None and driver['status'] not in (0, _NO_DEVICE):
        fault = Finding('driver', f"it doesn't start: CUDA error {driver['status']}", _CHECK_DRIVER)
    elif driver is None or not driver['gpus']:
        fix = "If the job will use one, run this command on such a node, and check CUDA_VISIBLE_DEVICES."
        return LATTICE, "on the CPU", [Finding('GPU', "none is visible", fix, NOTE)]
    elif torch_cuda is None:
        fault = Finding('torch', "this build can't use a GPU", "Install a CUDA build of torch.")
    elif int(torch_cuda.split('.')[0]) > driver['api'] // 1000:
        cause = f"it is built for CUDA {torch_cuda}, and the driver has {_dotted(driver['api'])}"
        fault = Finding('torch', cause, f"Install a torch for CUDA {driver['api'] // 1000}, or a newer driver.")
    else:
        return None
    return LATTICE, "on the CPU", [fault]


def _predicted(driver: Any, torch_cuda: str | None) -> _Verdict:
    name = 'numba-cuda' if installed_version('numba-cuda') else 'numba'
    version = installed_version(name)
    if cause := (known_crash(name, version, driver['api']) if version else "it is not installed"):
        return LATTICE, "on the GPU", [Finding(name, cause, f"Run: {mending_command(torch_cuda)}")]
    return KERNELS, "if they compile, which --trial tests", []


def _tried(torch_cuda: str | None) -> _Verdict:
    fix = f"Run: {mending_command(torch_cuda)}"
    try:
        outcomes = ask('trial', _TRIAL_SECONDS)
    except ProbeFailed as failure:
        fix += ". Or add model.loss.loss_name=lattice to the recipe."
        return NEITHER, "training would fail", [Finding('kernels', f"a trial launch {failure}", fix)]
    findings = [Finding(f'{loss} kernels', why.splitlines()[0], fix) for loss, why in outcomes.items() if why]
    if findings:
        return LATTICE, f"on the GPU, for {', '.join(loss for loss in outcomes if outcomes[loss])}", findings
    return KERNELS, "their trial launches passed", []
