# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import pytest

from tests.multirank import run_ranks

pytestmark = pytest.mark.unit


def compare(cases):
    import torch

    from nemo.collections.asr.parts.submodules.subsampling import ConvSubsampling

    for factor, lengths, is_causal in cases:
        torch.manual_seed(0)
        module = ConvSubsampling('dw_striding', 8, 16, 8, 8, is_causal=is_causal)
        inputs = torch.randn(len(lengths), max(lengths) + 1, 16), torch.tensor(lengths)
        expected = module(*inputs)
        module.change_subsampling_conv_chunking_factor(factor)
        torch.testing.assert_close(module(*inputs), expected, check_dtype=False)


def test_batch_below_the_factor():
    run_ranks(1, compare, [(8, [100, 37, 64, 1, 0], is_causal) for is_causal in (False, True)])


def test_other_factors():
    run_ranks(1, compare, [(2, [100], False), (2, [100, 37, 64], False), (-1, [100, 37], False)])


def subsample_in_one_dimension():
    import torch

    from nemo.collections.asr.parts.submodules.subsampling import ConvSubsampling

    for kind in 'striding_conv1d', 'dw_striding_conv1d':
        output, lengths = ConvSubsampling(kind, 4, 16, 8, 8)(torch.randn(2, 100, 16), torch.tensor([100, 37]))
        assert output.shape == (2, 25, 8) and lengths.tolist() == [25, 10]


def test_kinds_that_are_never_chunked():
    run_ranks(1, subsample_in_one_dimension)
