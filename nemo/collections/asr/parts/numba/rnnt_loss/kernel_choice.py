# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Chooses, batch by batch, between the numba CUDA kernels and the lattice loss."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from nemo.collections.asr.parts.numba.rnnt_loss.utils.cuda_utils import gpu_rnnt_kernel
from nemo.collections.asr.parts.transducer_loss.batch import TransducerBatch
from nemo.collections.asr.parts.transducer_loss.lattice_loss import LatticeLoss
from nemo.collections.asr.parts.transducer_loss.objective import LossSettings, Objective
from nemo.core.utils.numba_guard import kernels_can_run
from nemo.utils import logging, logging_mode

__all__ = ['kernels_can_serve']


# The alpha and beta kernels run a thread for each label position, all in one block.
_MOST_THREADS = 1024
_THREADS_AT_MOST_REGISTERS = 256
_TRIAL_TOKENS = 130  # more than a block of the softmax reduction, so that its loop runs


def kernels_can_serve(batch: TransducerBatch, loss: LossSettings) -> bool:
    """Whether the kernels of ``loss``, one of the numba loss modules, give this batch's right result.

    Where they don't for a CUDA tensor, it warns once for each cause.
    """
    if not batch.logits.is_cuda:
        return False
    if getattr(loss, '_on_trial', False):
        return True
    objective = Objective.of(loss)
    objective.check_outputs(batch.logits.shape[3])
    if not _durations_suit_kernels(objective):
        durations = list(objective.durations or objective.big_blank_durations or ())
        return _decline(f"the durations {durations}. TDT's must rise and include 1; big blanks must be longer than 1.")

    # omega may hand any step to the RNNT kernels.
    variants = [objective, replace(objective, durations=None)] if objective.omega > 0 else [objective]
    dtype = torch.promote_types(batch.logits.dtype, torch.float32)
    for variant in variants:
        # numba compiles a kernel anew for each set of argument types.
        scalars = type(variant.sigma).__name__, type(variant.fastemit_lambda).__name__
        key = _family(variant), batch.logits.device, dtype, scalars
        if not kernels_can_run(key, partial(_trial, variant, batch.logits, dtype)):
            return False

    threads = max(batch.tokens) + 1
    if threads > _THREADS_AT_MOST_REGISTERS and threads > (limit := min(map(_thread_limit, variants))):
        return _decline(f"batches with a transcript of {limit} tokens or more. Other batches still use them.")
    return True


def _decline(what: str) -> bool:
    logging.warning(f"Using the PyTorch lattice loss, as the CUDA kernels can't serve {what}", mode=logging_mode.ONCE)
    return False


def _durations_suit_kernels(objective: Objective) -> bool:
    if objective.durations is None:
        return 1 not in (objective.big_blank_durations or ())
    rising = list(objective.durations) == sorted(set(objective.durations))
    return rising and 1 in objective.durations and len(objective.durations) <= gpu_rnnt_kernel.GPU_RNNT_THREAD_SIZE


def _family(objective: Objective) -> str:
    """What the names of this loss's kernels have after 'compute_'."""
    if objective.durations is not None:
        return 'tdt_'
    return '' if objective.big_blank_durations is None else 'multiblank_'


def _thread_limit(objective: Objective) -> int:
    """The largest block that the compiled kernels' registers allow. numba's simulator has none to report."""
    kernels = [getattr(gpu_rnnt_kernel, f'compute_{_family(objective)}{way}_kernel') for way in ('alphas', 'betas')]
    compiled = [
        kernel.get_max_threads_per_block() for kernel in kernels if hasattr(kernel, 'get_max_threads_per_block')
    ]
    return min([_MOST_THREADS, *(int(limit) for by_signature in compiled for limit in by_signature.values())])


def _trial(objective: Objective, like: torch.Tensor, dtype: torch.dtype) -> None:
    """Runs every kernel of the loss on two frames and one label, and holds the result against the lattice loss."""
    import nemo.collections.asr.parts.numba.rnnt_loss.rnnt_pytorch as rnnt_pytorch  # which imports this module

    settings: dict[str, Any] = {'reduction': 'none', 'fastemit_lambda': objective.fastemit_lambda}
    loss_class = rnnt_pytorch.RNNTLossNumba
    if objective.durations is not None:
        loss_class = rnnt_pytorch.TDTLossNumba
        settings.update(durations=[0, 1, 2], sigma=objective.sigma)
    elif objective.big_blank_durations is not None:
        loss_class = rnnt_pytorch.MultiblankRNNTLossNumba
        settings.update(big_blank_durations=[2], sigma=objective.sigma)
    kernels = loss_class(_TRIAL_TOKENS - 1, **settings)
    kernels._on_trial = True

    # The caller may be in evaluation, or in a checkpointed region that counts the tensors saved for backward.
    own_saving = torch.autograd.graph.saved_tensors_hooks(lambda tensor: tensor.detach(), lambda tensor: tensor)
    with torch.inference_mode(False), torch.enable_grad(), own_saving:
        size = 2 * 2 * (_TRIAL_TOKENS + len(settings.get('durations', ())))
        logits = like.new_tensor([math.sin(n) for n in range(size)], dtype=dtype).view(1, 2, 2, -1).requires_grad_()
        labels, frames, tokens = (like.new_tensor(value, dtype=torch.long) for value in ([[3]], [2], [1]))
        results = []
        # The lattice loss runs on the host, so that a job whose numba kernels work never compiles Triton's.
        for loss, inputs in (kernels, logits), (LatticeLoss(_TRIAL_TOKENS - 1, **settings), logits.cpu()):
            value = loss(inputs, labels, frames, tokens)
            results.append(torch.cat([value.to(dtype).cpu(), torch.autograd.grad(value, logits)[0].flatten().cpu()]))
    if not torch.allclose(results[0], results[1], rtol=1e-3, atol=1e-3):
        raise ArithmeticError("the kernels' loss or gradient is wrong")
