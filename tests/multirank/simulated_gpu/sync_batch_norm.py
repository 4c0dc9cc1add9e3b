# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""SyncBatchNorm's five operators, which torch has for CUDA only. As there, statistics are float32 for any input."""

import torch


def _by_channel(x):
    return x.float().transpose(0, 1).flatten(1)


def _spread(per_channel, x):
    return per_channel.float().view(1, -1, *[1] * (x.ndim - 2))


def _statistics(x, eps):
    variance, mean = torch.var_mean(_by_channel(x), dim=1, correction=0)
    return mean, (variance + eps).rsqrt()


def _merged_statistics(x, means, invstds, running_mean, running_var, momentum, eps, counts):
    counts, means = counts.float()[:, None], means.float()
    total = counts.sum()
    mean = (means * counts).sum(0) / total.clamp(min=1)
    squares = ((invstds.float() ** -2 - eps + (means - mean) ** 2) * counts).sum(0)
    for running, value in (running_mean, mean), (running_var, squares / (total - 1)):
        if running is not None:
            running.lerp_(value.to(running.dtype), momentum)
    return mean, (squares / total + eps).rsqrt()


def _normalised(x, weight, bias, mean, invstd, eps):
    return ((x - _spread(mean, x)) * _spread(invstd * weight, x) + _spread(bias, x)).to(x.dtype)


def _gradient_sums(dy, x, mean, invstd, weight, *_):
    plain, centred = _by_channel(dy).sum(1), _by_channel(dy * (x - _spread(mean, x))).sum(1)
    return plain, centred, (centred * invstd).to(weight.dtype), plain.to(weight.dtype, copy=True)


def _input_gradient(dy, x, mean, invstd, weight, plain, centred, counts):
    through_variance = (x - _spread(mean, x)) * _spread(invstd**2 * centred / counts.sum(), x)
    return ((dy - _spread(plain / counts.sum(), x) - through_variance) * _spread(invstd * weight, x)).to(x.dtype)


OPERATORS = {
    'batch_norm_stats': _statistics,
    'batch_norm_gather_stats_with_counts': _merged_statistics,
    'batch_norm_elemt': _normalised,
    'batch_norm_backward_reduce': _gradient_sums,
    'batch_norm_backward_elemt': _input_gradient,
}
