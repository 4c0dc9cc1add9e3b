# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Trains in training mode after ``model.eval(); model.transcribe(...)``.

``Trainer.fit`` leaves modes alone, and such scripts have relied on ``transcribe()`` ending with ``unfreeze()``, which
calls ``train()``. Inference now puts the modes back, so it marks the model instead, and training acts on the mark. A
later ``train()``, ``eval()`` or ``freeze()`` is the user's choice, and takes the mark off that part.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch

from nemo.utils import logging, logging_mode

__all__ = ['TracksModeChoice', 'leave_inference_mode', 'mark', 'marked_modules', 'marking_if_training_is_turned_on']


_MARK = '_in_eval_mode_for_inference'
_Module = TypeVar('_Module', bound='TracksModeChoice')


class TracksModeChoice(torch.nn.Module):
    """A module that can carry the mark."""

    def train(self: _Module, mode: bool = True) -> _Module:
        """Sets the mode, as ``torch.nn.Module.train`` does."""
        kept = marked_modules(self) if _trainer_will_restore_modes(self) else []
        vars(self).pop(_MARK, None)
        super().train(mode)
        mark(kept)
        return self


def marked_modules(root: torch.nn.Module) -> list[torch.nn.Module]:
    """The modules that carry the mark."""
    return [module for module in root.modules() if _MARK in vars(module)]


def mark(modules: Iterable[torch.nn.Module]) -> None:
    """Marks those of the modules that can carry it."""
    for module in modules:
        if isinstance(module, TracksModeChoice):
            vars(module)[_MARK] = True


@contextmanager
def marking_if_training_is_turned_on(model: torch.nn.Module) -> Iterator[None]:
    """Marks the model if the block ends with a module in training mode that didn't start so."""
    in_eval_mode = [module for module in model.modules() if not module.training]
    try:
        yield
    finally:
        if any(module.training for module in in_eval_mode) and not _trainer_will_restore_modes(model):
            mark(model.modules())


def leave_inference_mode(model: torch.nn.Module) -> None:
    """Puts a marked model in training mode, but for its frozen parts and those whose mode has been set since."""
    if _MARK not in vars(model):
        return
    # In a model that is training, evaluation mode was chosen part by part. But cuDNN can't train an RNN in it.
    kind = torch.nn.RNNBase if model.training else torch.nn.Module
    to_train = {module for module in _trainable_parts(model) if isinstance(module, kind) and not module.training}
    for module in marked_modules(model):
        del vars(module)[_MARK]
    if not to_train:
        return
    kept = [(module, module.training) for module in model.modules() if module not in to_train]
    model.train()
    for module, mode in kept:
        module.training = mode
    logging.warning(
        "The model was left in evaluation mode for transcribe(), and is now put in training mode, except for its "
        "frozen parts. To choose the mode yourself, call train() or eval() after transcribe().",
        mode=logging_mode.ONCE,
    )


def _trainable_parts(module: torch.nn.Module) -> Iterator[torch.nn.Module]:
    was_chosen = isinstance(module, TracksModeChoice) and _MARK not in vars(module)
    is_frozen = {weight.requires_grad for weight in module.parameters()} == {False}
    if was_chosen or (is_frozen and isinstance(module, TracksModeChoice)):
        return
    if is_frozen:  # but gradients pass through its RNNs to the layers before them
        yield from (part for part in module.modules() if isinstance(part, torch.nn.RNNBase))
        return
    yield module
    for child in module.children():
        yield from _trainable_parts(child)


def _trainer_will_restore_modes(model: torch.nn.Module) -> bool:
    trainer = vars(model).get('_trainer')
    return any(getattr(trainer, stage, False) for stage in ('evaluating', 'sanity_checking', 'predicting'))
