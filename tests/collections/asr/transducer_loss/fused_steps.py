# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""A fused joint with a batch, and what a step of it gives with tiles, without them and by the float64 path sum."""

import logging
import random
from contextlib import contextmanager
from dataclasses import replace
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tests.collections.asr.transducer_loss.backends import LOSS_NAMES
from tests.collections.asr.transducer_loss.reference import make_problem, path_sum


class Step:
    """`problem` gives the lengths, labels and loss. Its logits are replaced by the joint's."""

    def __init__(self, problem=None, joint_class=None, dtype=torch.float64, hidden=6, jointnet=None, **settings):
        from nemo.collections.asr.losses.rnnt import RNNTLoss
        from nemo.collections.asr.modules import RNNTJoint

        self.problem = problem = problem or make_problem(frames=[9, 5, 7, 3, 8], tokens=[4, 2, 0, 5, 3])
        size, frames, width, outputs = problem.logits.shape
        sizes = {'encoder_hidden': 5, 'pred_hidden': 4, 'joint_hidden': hidden, 'activation': 'tanh'}
        settings = {'fuse_loss_wer': True, 'fused_batch_size': 2, 'log_softmax': False} | settings
        torch.manual_seed(0)
        self.joint = (joint_class or RNNTJoint)(sizes | (jointnet or {}), outputs - 1, **settings).to(dtype)
        self.joint.set_loss(RNNTLoss(problem.blank, None, LOSS_NAMES[problem.kind], dict(problem.settings)))
        self.joint.set_wer('unused')
        self.encoded = torch.randn(size, 5, frames + 1, dtype=dtype, requires_grad=True)  # with padding to spare
        self.decoded = torch.randn(size, 4, width + 1, dtype=dtype, requires_grad=True)
        self.scales = torch.linspace(0.5, 2, size, dtype=dtype)

    def to(self, device):
        """Leaves the kernels out, so that a GPU takes tiles too."""
        from nemo.collections.asr.losses.rnnt import RNNTLoss

        self.joint.to(device).set_loss(RNNTLoss(self.problem.blank, None, 'lattice', dict(self.problem.settings)))
        self.encoded, self.decoded = (one.detach().to(device).requires_grad_() for one in (self.encoded, self.decoded))
        self.scales = self.scales.to(device)
        return self

    def inputs(self):
        integers = self.problem.labels, self.problem.frames, self.problem.tokens
        names = 'transcripts', 'encoder_lengths', 'transcript_lengths'
        moved = (torch.as_tensor(values, device=self.encoded.device) for values in integers)
        return dict(zip(names, moved, strict=True), encoder_outputs=self.encoded, decoder_outputs=self.decoded)

    def losses(self, seed=1):
        torch.manual_seed(seed)
        random.seed(seed)
        return self.joint(**self.inputs())[0]

    def gradients(self, output, gradient):
        """By name, with None for a tensor that the output doesn't depend on."""
        leaves = {'encoded': self.encoded, 'decoded': self.decoded, **dict(self.joint.named_parameters())}
        leaves = {name: leaf for name, leaf in leaves.items() if leaf.requires_grad}
        found = torch.autograd.grad(output, list(leaves.values()), gradient.to(output.dtype), allow_unused=True)
        return dict(zip(leaves, found, strict=True))

    def result(self, seed=1):
        losses = self.losses(seed)
        return {'losses': losses.detach().to(self.scales.dtype), **self.gradients(losses, self.scales)}

    def dense_result(self, seed=1):
        with mock.patch.object(self.joint, 'use_tiles', False):
            return self.result(seed)

    def true_result(self):
        logits = self.joint.joint(self.encoded.transpose(1, 2), self.decoded.transpose(1, 2))
        losses, gradient = path_sum(replace(self.problem, logits=logits.cpu()))
        gradients = self.gradients(logits, gradient.to(logits.device) * self.scales.view(-1, 1, 1, 1))
        return {'losses': losses.to(self.scales), **gradients}


def assert_same(result, expected, tolerance=1e-5):
    """The default allows for the float32 in which the losses take logits that were built."""
    torch.testing.assert_close(result, expected, rtol=tolerance, atol=tolerance)


@contextmanager
def tiles_of(cells):
    from nemo.collections.asr.parts.transducer_loss.tiles import cells as module

    with mock.patch.multiple(module, _CPU_TILE_BYTES=0, _ACCELERATOR_TILE_BYTES=0, _FEWEST_CELLS=cells):
        yield


@contextmanager
def logged_warnings():
    """NeMo's warnings, also those that it gives once and has given before the block."""
    from nemo.utils import logging as nemo_logging

    warnings, handler = [], logging.Handler(logging.WARNING)
    handler.emit = lambda record: warnings.append(record.getMessage())
    nemo_logging._logger.addHandler(handler)
    try:
        with mock.patch.object(nemo_logging, 'once_logged', set()):
            yield warnings
    finally:
        nemo_logging._logger.removeHandler(handler)


class Tensors(TorchDispatchMode):
    """Notes the elements of the largest tensor made, and the multiplications in matrix products."""

    largest = multiplications = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if isinstance(result, torch.Tensor):
            self.largest = max(self.largest, result.untyped_storage().nbytes() // result.element_size())
        if function.overloadpacket.__name__ in ('mm', 'addmm', 'addmm_'):
            self.multiplications += result.numel() * args[-1].shape[0]
        return result
