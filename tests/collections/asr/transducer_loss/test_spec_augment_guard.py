# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

from functools import partial

import pytest
import torch

from tests.collections.asr.transducer_loss import stand_in_driver
from tests.collections.asr.transducer_loss.backends import CUDA, SIMULATOR, Backend, needs_linux, on_host
from tests.collections.asr.transducer_loss.numba_setups import simulator
from tests.core.test_numba_driver_check import build_driver, old_numba
from tests.multirank import run_ranks

pytestmark = [pytest.mark.integration, needs_linux]

POSING = Backend('simulator')


def augment(backend, frames=12, dtype=torch.float32):
    """The masked spectrogram, and whether the simulator ran a kernel on it."""
    from nemo.collections.asr.parts.numba.spec_augment import SpecAugmentNumba

    torch.manual_seed(0)
    spectrogram, lengths = torch.ones(3, 6, frames, dtype=dtype), torch.tensor([frames, 7, 2])
    masks = SpecAugmentNumba(freq_masks=2, time_masks=2, freq_width=2, time_width=5, mask_value=-1.0)
    masked = masks(input_spec=backend.place(spectrogram), length=backend.place(lengths))
    assert masked.dtype == dtype
    return on_host(masked), any(arguments[0].shape == masked.shape for _, arguments in simulator.launches)


def test_stack_that_segfaults_gets_the_kernels_own_masks(tmp_path):
    crashing = partial(stand_in_driver.use, build_driver(tmp_path), old_numba())
    ((masked, _),) = run_ranks(1, augment, POSING, preload=crashing)
    expected, ran_kernel = POSING.run(augment)
    assert ran_kernel
    assert torch.equal(masked, expected)


@pytest.mark.parametrize('options', [{'frames': 65536}, {'dtype': torch.bfloat16}], ids=['long', 'bf16'])
@pytest.mark.parametrize('backend', [SIMULATOR, CUDA])
def test_input_that_the_kernel_cannot_take(backend, options):
    masked, _ = backend.run(augment, **options)
    assert masked.unique().tolist() == [-1, 1]
    hit = masked == -1
    assert torch.equal(hit, hit.all(dim=2, keepdim=True) | hit.all(dim=1, keepdim=True))
