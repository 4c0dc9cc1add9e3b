# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""The one place where a transducer's loss is made from its config."""

from typing import TYPE_CHECKING

from nemo.collections.asr.losses.rnnt import RNNTLoss
from nemo.collections.asr.parts.transducer_loss.config import expand_lattice_name

if TYPE_CHECKING:
    from nemo.collections.asr.models import EncDecRNNTModel

__all__ = ['configured_loss']


def configured_loss(model: 'EncDecRNNTModel') -> RNNTLoss:
    """The loss that the model's config asks for, sized for its present joint."""
    settings, joint = model.cfg.get('loss'), model.joint
    expand_lattice_name(settings, getattr(joint, 'num_extra_outputs', 0))
    name, kwargs = model.extract_rnnt_loss_cfg(settings)
    # TDT's durations follow the blank, whereas big blanks come before it.
    after_blank = joint.num_extra_outputs if name in ('tdt', 'tdt_pytorch') else 0
    blank = joint.num_classes_with_blank - 1 - after_blank
    reduction = model.cfg.get('rnnt_reduction', 'mean_batch')
    return RNNTLoss(num_classes=blank, reduction=reduction, loss_name=name, loss_kwargs=kwargs)
