# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Decides whether a fused joint's step can do without its logits, and if so computes the loss."""

from typing import TYPE_CHECKING

import torch

from nemo.collections.asr.losses import rnnt as losses_module
from nemo.collections.asr.parts.transducer_loss.batch import TransducerBatch, check_batch, check_joint_lengths
from nemo.collections.asr.parts.transducer_loss.lattice_loss import LatticeLoss
from nemo.collections.asr.parts.transducer_loss.objective import Objective
from nemo.collections.asr.parts.transducer_loss.tiles.route import NoRoute, Route, choose_route
from nemo.collections.asr.parts.transducer_loss.tiles.user_code import (
    LengthsHook,
    has_backward_hooks,
    hooks_of,
    is_defined_in,
)
from nemo.utils import logging, logging_mode

if TYPE_CHECKING:
    from nemo.collections.asr.modules.rnnt import RNNTJoint

__all__ = ['TiledStep', 'warn_if_untiled']


class TiledStep:
    """Checks the input of a fused step. ``loss`` is its reduced loss, or None if that is left to the sub-batches.

    Args:
        joint: Has the loss, and the sub-batches' size.
        encoded: [batch, frames, hidden].
        decoded: [batch, tokens + 1, hidden], or None if no loss is wanted.
        labels: [batch, tokens].
        frame_lengths: The number of frames of each utterance.
        token_lengths: The number of labels of each utterance.
    """

    @torch.compiler.disable
    def __init__(
        self,
        joint: 'RNNTJoint',
        encoded: torch.Tensor,
        decoded: torch.Tensor | None,
        labels: torch.Tensor,
        frame_lengths: torch.Tensor,
        token_lengths: torch.Tensor,
    ) -> None:
        self.loss: torch.Tensor | None = None
        self._joint = joint
        self._first_logits: torch.Tensor | None = None
        frames, tokens = check_joint_lengths(encoded, decoded, labels, frame_lengths, token_lengths)
        if decoded is None or not _wants_tiles(joint, encoded, tokens):
            return
        encoded, decoded = encoded[:, : max(frames)], decoded[:, : max(tokens) + 1]
        obstacle = _loss_obstacle(joint.loss)
        route = NoRoute(obstacle) if obstacle else choose_route(joint, encoded, decoded, frames, tokens)
        if isinstance(route, NoRoute):
            self._first_logits = route.first_logits
            _warn(route.reason)
            return

        objective = Objective.of(joint.loss._loss)
        shape = *encoded.shape[:2], decoded.shape[1], route.num_outputs
        extra_outputs = objective.num_durations, len(objective.blanks) - 1
        integers = labels.long(), frame_lengths.long(), token_lengths.long()
        batch = check_batch(_shaped_as_logits(encoded, shape), *integers, objective.blank, *extra_outputs)
        objective.check_outputs(route.num_outputs)
        for hook in joint.loss._forward_pre_hooks.values():
            hook(joint.loss, (), dict(zip(('targets', 'input_lengths', 'target_lengths'), integers, strict=True)))
        losses = _losses(joint, route, encoded, decoded, batch, objective)
        self.loss = joint.loss.reduce([losses], [token_lengths])

    def logits(self, encoded: torch.Tensor, decoded: torch.Tensor) -> torch.Tensor:
        """The next sub-batch's. The first may be there already, from the attempt to tile."""
        logits, self._first_logits = self._first_logits, None
        return self._joint.joint(encoded, decoded) if logits is None else logits


def warn_if_untiled(joint: 'RNNTJoint', encoded: torch.Tensor, reason: str) -> None:
    """For a joint that builds its logits in any case. It warns once if tiles would have served otherwise."""
    if _wants_tiles(joint, encoded, [0]):
        _warn(reason)


def _warn(reason: str) -> None:
    logging.warning(
        f"The fused joint builds its logits, which takes more memory than tiles would, because {reason}. "
        "To silence this, set `use_tiles = False` on the joint module.",
        mode=logging_mode.ONCE,
    )


def _wants_tiles(joint: 'RNNTJoint', like: torch.Tensor, tokens: list[int]) -> bool:
    """Whether the lattice loss would get this batch's logits."""
    inner = getattr(joint.loss, '_loss', None)
    if not joint.use_tiles or not tokens or inner is None:
        return False
    if type(inner) is LatticeLoss:
        return True
    if not losses_module.NUMBA_RNNT_AVAILABLE:
        return False
    import nemo.collections.asr.parts.numba.rnnt_loss.rnnt_pytorch as numba
    from nemo.collections.asr.parts.numba.rnnt_loss.kernel_choice import kernels_can_serve

    if type(inner) not in (numba.RNNTLossNumba, numba.TDTLossNumba, numba.MultiblankRNNTLossNumba):
        return False
    # The choice goes by the logits' device and width, and by the longest transcript.
    logits = _shaped_as_logits(like, (1, 1, 1, inner.blank + 1 + Objective.of(inner).num_durations))
    return not kernels_can_serve(TransducerBatch(logits, logits, logits, logits, [], tokens), inner)


def _shaped_as_logits(like: torch.Tensor, shape: tuple[int, ...]) -> torch.Tensor:
    return like.new_empty((), dtype=torch.float32).expand(shape)


def _loss_obstacle(loss: losses_module.RNNTLoss) -> str | None:
    inner = loss._loss
    if not (
        is_defined_in(loss, 'forward', losses_module.__name__)
        and is_defined_in(inner, 'forward', type(inner).__module__)
    ):
        return "the loss has a forward method of its own"
    hooks = [hook for module in (loss, inner) for hook in hooks_of(module) if not isinstance(hook, LengthsHook)]
    return "the loss has a hook" if hooks or has_backward_hooks(loss) or has_backward_hooks(inner) else None


def _losses(
    joint: 'RNNTJoint',
    route: Route,
    encoded: torch.Tensor,
    decoded: torch.Tensor,
    batch: TransducerBatch,
    objective: Objective,
) -> torch.Tensor:
    """Draws ``masking_prob`` and omega for each sub-batch, as the joint and the loss do without tiles."""
    f, g = encoded, decoded
    if route.is_projected:
        f, g = joint.project_encoder(encoded), joint.project_prednet(decoded)
    everyone = range(len(f))
    sub_batches = [everyone[start : start + joint.fused_batch_size] for start in everyone[:: joint.fused_batch_size]]
    if route.is_projected and joint.training and joint.masking_prob > 0:
        is_kept = torch.ones(*g.shape[:2], 1, dtype=torch.bool, device='cpu')
        for rows in sub_batches:
            width = max(batch.tokens[row] for row in rows) + 1
            is_kept[rows.start : rows.stop, :width] = torch.rand(len(rows), width, 1) > joint.masking_prob
        g = g * is_kept.to(g.device, non_blocking=g.is_cuda)

    groups: dict[Objective, list[int]] = {}
    for rows in sub_batches:
        groups.setdefault(objective.for_step(), []).extend(rows)
    if len(groups) == 1:
        return route.losses(joint, f, g, batch, *groups)
    losses, order = [], []
    for drawn, members in groups.items():
        index = torch.tensor(members).to(f.device, non_blocking=f.is_cuda)
        frames, tokens = ([lengths[row] for row in members] for lengths in (batch.frames, batch.tokens))
        integers = batch.labels[index], batch.frame_lengths[index], batch.token_lengths[index]
        group = TransducerBatch(batch.logits[: len(members)], *integers, frames, tokens)
        losses.append(route.losses(joint, f[index, : max(frames)], g[index, : max(tokens) + 1], group, drawn))
        order.append(index)
    return torch.cat(losses)[torch.cat(order).argsort()]
