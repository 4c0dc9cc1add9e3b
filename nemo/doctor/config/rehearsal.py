# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Takes a job up to its first step, with its own trainer, exp_manager and optim sections and a stand-in model.

It runs in a child process and a temporary folder, since exp_manager sets up logging and moves an earlier run's files.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from lightning.fabric.plugins.environments.lightning import LightningEnvironment
from lightning.pytorch import Trainer
from lightning.pytorch.accelerators import AcceleratorRegistry
from lightning.pytorch.strategies import StrategyRegistry
from omegaconf import DictConfig, OmegaConf
from torch.utils.data import DataLoader, IterableDataset

from nemo.core.classes.modelPT import ModelPT
from nemo.doctor.config.plan import Plan
from nemo.doctor.config.recipe import one_line
from nemo.doctor.data.pool import outcomes
from nemo.doctor.quiet import caught_warnings, quiet_imports
from nemo.doctor.report import NOTE, Finding
from nemo.utils.exp_manager import ExpManagerConfig, exp_manager, get_log_dir
from nemo.utils.trainer_utils import resolve_trainer_cfg

__all__ = ['Job', 'rehearse']


# The doctor may be on a login node, and it builds no object of the user's.
_ONE_PROCESS = {'accelerator': 'cpu', 'devices': 1, 'num_nodes': 1, 'strategy': 'auto', 'sync_batchnorm': False}
_ONE_PROCESS |= dict.fromkeys(['callbacks', 'plugins', 'profiler'])
_QUIET = {'enable_progress_bar': False, 'enable_model_summary': False, 'num_sanity_val_steps': 0}
_REMOTE_LOGGERS = [f'create_{name}_logger' for name in ('wandb', 'mlflow', 'dllogger', 'clearml', 'neptune')]
_UNCOUNTED = 10**9


class Job(NamedTuple):
    """A recipe's sections, resolved or None, and its loaders."""

    trainer: DictConfig
    exp_manager: DictConfig | None
    optim: DictConfig | None
    plans: list[Plan]


def rehearse(job: Job) -> list[Finding]:
    """What would end the job before its first step."""
    with tempfile.TemporaryDirectory(prefix='nemo-doctor-') as folder:
        ((_, findings),) = outcomes(lambda _: list(_faults(job, folder)), [folder], 1, lambda _: [])
    crash = Finding('trainer', "starting the job crashed the process", "Run `nemo-doctor env`.")
    return [crash] if findings is None else findings


def _faults(job: Job, folder: str) -> Iterator[Finding]:
    with quiet_imports(), caught_warnings():
        try:
            trainer = _trainer(job, folder)
        except Exception as error:
            yield _stops('trainer', error)
            return
        if job.exp_manager is not None:
            yield from _managed(job, trainer, folder)
        if any(plan.is_training for plan in job.plans):
            yield from _started(job, trainer)


def _stops(section: str, error: Exception, fix: str = "Correct that key.") -> Finding:
    words = str(error).split('\n    full_key')[0]  # OmegaConf appends its own types
    return Finding(section, f"the job would stop at its start: {type(error).__name__}: {one_line(words)}", fix)


def _trainer(job: Job, folder: str) -> Trainer:
    given: Any = OmegaConf.to_container(job.trainer)
    for key, names in ('accelerator', [*AcceleratorRegistry, 'gpu']), ('strategy', StrategyRegistry):
        if isinstance(given.get(key), str) and given[key] not in ('auto', *names):
            Trainer(**{key: given[key]})  # which raises, in the job's own words
    unless_set = {'logger': False, 'enable_checkpointing': False}
    own = unless_set | given | _ONE_PROCESS | _QUIET | {'default_root_dir': folder}
    settings = resolve_trainer_cfg(DictConfig(own | {'logger': bool(own['logger'])}))
    return Trainer(**settings | {'plugins': [*(settings['plugins'] or ()), LightningEnvironment()]})


def _managed(job: Job, trainer: Trainer, folder: str) -> Iterator[Finding]:
    try:
        config: Any = OmegaConf.merge(OmegaConf.structured(ExpManagerConfig), job.exp_manager or {})
        yield from _nothing_to_resume(config, trainer)
        if unset := [key for key in ('logger', 'enable_checkpointing') if key not in job.trainer]:
            cause = f"it leaves {' and '.join(unset)} on, and exp_manager refuses a Trainer that has its own"
            yield Finding('trainer', cause, "Set them to false, unless your script does.", NOTE)
        config.create_tensorboard_logger |= any(config[key] for key in _REMOTE_LOGGERS)
        config.update(dict.fromkeys(_REMOTE_LOGGERS, False), resume_if_exists=False, resume_from_checkpoint=None)
        config.checkpoint_callback_params.dirpath = config.checkpoint_callback_params.filepath = None
        if trainer.logger is None:  # or else the logger's folder is used, and one that is given is refused
            config.update(exp_dir=folder, explicit_log_dir=None, name='rehearsal', version=None)
        exp_manager(trainer, config)
    except Exception as error:
        yield _stops('exp_manager', error)


def _nothing_to_resume(config: Any, trainer: Trainer) -> Iterator[Finding]:
    if not config.resume_if_exists or config.resume_ignore_no_checkpoint or trainer.logger is not None:
        return
    where = config.exp_dir, config.name, config.version, config.explicit_log_dir, config.use_datetime_version
    folder = str(config.checkpoint_callback_params.dirpath or get_log_dir(trainer, *where, resume_if_exists=True)[0])
    if '://' not in folder and not any(Path(folder).rglob('*.ckpt')) and not any(Path(folder).rglob('*-last')):
        fix = "Set exp_manager.resume_ignore_no_checkpoint=true for the first run, or correct the folder."
        yield Finding('exp_manager.resume_if_exists', f"{folder} has no checkpoint, so the job would stop", fix)


def _started(job: Job, trainer: Trainer) -> Iterator[Finding]:
    trainer.callbacks, trainer.loggers = [], []  # type: ignore[attr-defined]
    model = _StandIn(DictConfig({'optim': job.optim or {'name': 'sgd', 'lr': 0.1}}), trainer)
    model._train_dl = next(_loader(plan) for plan in job.plans if plan.is_training)
    model._validation_dl = [_loader(plan) for plan in job.plans if 'validation_ds' in plan.name]
    try:
        trainer.fit(model)
    except _FirstStep:
        pass
    except Exception as error:
        if model.is_in_optim:
            yield _stops('model.optim', error, "Correct that key, or the trainer's that the message names.")
        else:
            yield _stops('trainer', error, "Correct that key. A Lhotse loader has no length, so it needs integers.")


def _loader(plan: Plan) -> DataLoader[None]:
    """With the length that Lightning will see on a rank."""
    if 'Lhotse' in plan.kind:
        return DataLoader(_Unsized())
    return DataLoader(_Sized(max(plan.batches or [0]) or _UNCOUNTED))


class _Unsized(IterableDataset[Any]):
    def __iter__(self) -> Iterator[int]:
        return iter([0])


class _Sized(_Unsized):
    def __init__(self, batches: int) -> None:
        self.batches = batches

    def __len__(self) -> int:
        return self.batches


class _FirstStep(Exception):
    pass


class _StandIn(ModelPT):  # type: ignore[misc]
    def __init__(self, cfg: DictConfig, trainer: Trainer) -> None:
        super().__init__(cfg, trainer)
        self.layer, self.is_in_optim = torch.nn.Linear(2, 2), False

    def configure_optimizers(self) -> Any:
        self.is_in_optim = True
        optimizers = super().configure_optimizers()
        self.is_in_optim = False
        return optimizers

    def on_train_start(self) -> None:
        raise _FirstStep

    def training_step(self, *_: object) -> None:
        """Never reached."""

    validation_step = setup_training_data = setup_validation_data = list_available_models = training_step
