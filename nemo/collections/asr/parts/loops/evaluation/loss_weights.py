# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Gives each evaluation loss the weight that its reduction implies, so that batch sizes don't change the epoch's."""

import inspect
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from lightning.pytorch.loops.evaluation_loop import _EvaluationLoop
from typing_extensions import override

from nemo.collections.asr.losses import AngularSoftmaxLoss, BCELoss, CTCLoss
from nemo.collections.asr.losses.rnnt import RNNTLoss
from nemo.collections.asr.parts.transducer_loss.tiles.user_code import LengthsHook
from nemo.collections.common.losses import CrossEntropyLoss, SmoothedCrossEntropyLoss
from nemo.core.loops.evaluation.batch_loss import BatchLoss
from nemo.core.loops.evaluation.outputs import count_utterances, outputs_added

__all__ = ['WeightedLosses']


# Only the models' own keys: how a subclass reduced any other is unknown.
_LOSS_KEY = re.compile(r'(val|test)_(?:(ctc|inter_ctc|rnnt|final|ats|pil)_)?loss(?:_l\d+)?')
_MAIN_LOSS_ATTRIBUTES = ('eval_loss', 'transf_loss', 'loss')


class WeightedLosses(_EvaluationLoop):
    """Turns the losses in each step's output into ``BatchLoss`` tensors."""

    @override
    def _evaluation_step(self, batch: Any, *args: Any) -> None:
        model: Any = self.trainer.lightning_module
        main = next((getattr(model, name) for name in _MAIN_LOSS_ATTRIBUTES if hasattr(model, name)), None)
        ctc = getattr(model, 'ctc_loss', None)
        with outputs_added(model) as entries, _sizes_seen(main) as main_sizes, _sizes_seen(ctc) as ctc_sizes:
            super()._evaluation_step(batch, *args)

        for _, output in entries:
            if isinstance(output, dict):
                # Speaker pairs are scored by a plain mean, not by the loss module.
                is_pairs = 'val_scores' in output or 'test_scores' in output
                weight = count_utterances(batch) if is_pairs else _total(main_sizes)
                _weigh(output, model, weight, _total(ctc_sizes))


def _weigh(output: dict[Any, Any], model: Any, main_weight: Any, ctc_weight: Any) -> None:
    for key, value in output.items():
        match = _LOSS_KEY.fullmatch(str(key))
        if not (match and isinstance(value, torch.Tensor) and value.ndim == 0):
            continue
        split, kind = match.groups()
        terms = [(value, main_weight)]
        if ctc_weight is not None and kind in ('ctc', 'inter_ctc'):
            terms = [(value, ctc_weight)]
        elif ctc_weight is not None and kind != 'rnnt' and f'{split}_rnnt_loss' in output:
            # A hybrid model's two heads may be reduced in different ways.
            share = model.get_interctc_param('main_loss_weight') if model.is_interctc_enabled() else 1
            transducer = share * (1 - model.ctc_loss_weight) * output[f'{split}_rnnt_loss']
            terms = [(transducer, main_weight), (value - transducer, ctc_weight)]
        if all(weight is not None for _, weight in terms):
            columns = (
                [torch.as_tensor(x, device=value.device).float() for x in xs] for xs in zip(*terms, strict=True)
            )
            output[key] = BatchLoss.of(value, *map(torch.stack, columns))


@contextmanager
def _sizes_seen(loss: object) -> Iterator[list[Any]]:
    """Collects what each call takes a mean over, since a fused joint makes several. Empty if nothing is known."""
    sizes: list[Any] = []

    def note(reduction: str, module: torch.nn.Module, args: tuple[Any, ...], inputs: dict[str, Any]) -> None:
        # NeMo's type check can be off, and then arguments can come by position.
        names = inspect.signature(module.forward).parameters if args else ()
        if (size := _size(module, reduction, dict(zip(names, args, strict=False), **inputs))) is not None:
            sizes.append(size)

    with ExitStack() as hooks:
        for module in loss.modules() if isinstance(loss, torch.nn.Module) else ():
            # Read now, because a fused joint turns it off for its calls.
            reduction = getattr(module, 'config_reduction', getattr(module, 'reduction', 'mean'))
            if reduction in ('mean', 'mean_batch', 'mean_volume'):
                hook = LengthsHook(note, reduction)
                hooks.enter_context(module.register_forward_pre_hook(hook, with_kwargs=True))
        yield sizes


def _total(sizes: list[Any]) -> Any:
    return sum(sizes) if sizes else None


def _size(loss: Any, reduction: str, inputs: dict[str, Any]) -> Any:
    """The utterances, tokens, frames or labels that count in one call of a loss, or None for another kind of loss."""
    if isinstance(loss, CTCLoss | RNNTLoss):
        lengths = inputs['target_lengths']
        return lengths.sum() if reduction == 'mean_volume' else len(lengths)
    if isinstance(loss, BCELoss):
        return inputs['target_lens'].sum()
    if isinstance(loss, AngularSoftmaxLoss):
        return len(inputs['labels'])
    if type(loss) is torch.nn.NLLLoss:  # inside the masked prediction losses
        return inputs['target'].numel()
    if isinstance(loss, SmoothedCrossEntropyLoss):
        mask = inputs.get('output_mask')
        return (inputs['labels'] != loss._pad_id if mask is None else mask.bool())[:, -loss._predict_last_k :].sum()
    if isinstance(loss, CrossEntropyLoss):
        labels, mask = inputs['labels'], inputs.get('loss_mask')
        labels = labels if mask is None else labels[mask > 0.5]
        labels = labels[labels != loss.ignore_index]
        return labels.numel() if loss.weight is None else loss.weight[labels].sum()
    return None
