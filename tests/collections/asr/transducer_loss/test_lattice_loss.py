# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""The lattice loss against the float64 path sum: by its own name on any device, and by the usual names on CPU."""

import math
import random
from dataclasses import replace

import pytest
import torch

from tests.collections.asr.transducer_loss.backends import (
    CPU,
    CUDA,
    Backend,
    assert_close,
    assert_right,
    inputs,
    loss_class,
    on_host,
    public_loss,
    solve,
)
from tests.collections.asr.transducer_loss.reference import KINDS, make_problem, path_sum, random_problem

pytestmark = pytest.mark.unit

on_every_device = pytest.mark.parametrize('backend', [CPU, CUDA])
of_every_kind = pytest.mark.parametrize('kind', KINDS)


def lattice(problem, **options):
    return public_loss(problem, 'lattice', **options)


@pytest.mark.parametrize('kind', ['tdt', 'multiblank'])
def test_usual_name_trains_on_cpu(kind):
    assert_right(Backend('cpu'), make_problem(kind, sigma=0.05))


def test_usual_name_clamps_before_scaling_on_cpu():
    assert_right(Backend('cpu'), make_problem(clamp=0.05))


@on_every_device
@pytest.mark.parametrize('first_seed', range(0, 200, 50))
def test_random_problems(backend, first_seed):
    for seed in range(first_seed, first_seed + 50):
        print('seed', seed)
        problem = random_problem(seed)
        expected = path_sum(problem)
        for make_loss in (lattice, public_loss, loss_class) if backend.name == 'cpu' else (lattice,):
            assert_close(solve(backend, problem, make_loss), *expected)


@on_every_device
@of_every_kind
def test_logits_that_span_several_pieces(backend, kind):
    assert_right(backend, make_problem(kind, frames=[9, 7], tokens=[3, 2], vocabulary=20000), make_loss=lattice)


@on_every_device
@of_every_kind
def test_long_transcript_with_a_loss_above_ten_thousand(backend, kind):
    problem = make_problem(kind, frames=[2], tokens=[1100])
    problem.logits[..., : problem.blank] -= 10
    assert assert_right(backend, problem, make_loss=lattice).losses > 10000


@on_every_device
@of_every_kind
def test_nan_stays_in_its_utterance_and_padding_is_never_read(backend, kind):
    problem = make_problem(kind, frames=[6, 6, 6], tokens=[4, 4, 4])
    problem.frames, problem.tokens = [5, 3, 4], [2, 3, 3]
    losses, gradient = path_sum(problem)
    problem.logits[0, 5:] = problem.logits[0, :, 3:] = problem.logits[1] = math.nan
    result = solve(backend, problem, lattice)
    assert result.losses[1].isnan() and result.gradient[1].isnan().any()
    assert_close(result._replace(losses=result.losses[::2], gradient=result.gradient[::2]), losses[::2], gradient[::2])


@on_every_device
@of_every_kind
def test_label_that_the_logits_rule_out(backend, kind):
    problem = make_problem(kind)
    problem.logits[1, ..., problem.labels[1, 0]] = -math.inf
    result = solve(backend, problem, lattice)
    assert result.losses.isinf().tolist() == [False, True]
    assert result.gradient[0].any() and not result.gradient[1].any()


@on_every_device
@of_every_kind
@pytest.mark.parametrize('dtype, tolerance', [(torch.bfloat16, 1e-2), (torch.float16, 2e-3), (torch.float64, 1e-12)])
def test_other_precisions_under_autocast(backend, kind, dtype, tolerance):
    problem = make_problem(kind, frames=[40, 30])
    problem.logits = problem.logits.to(dtype)
    with torch.autocast(backend.name, torch.bfloat16):
        assert_right(backend, problem, tolerance, make_loss=lattice)


@on_every_device
def test_strided_logits_and_a_second_backward_pass(backend):
    problem = make_problem('tdt', clamp=0.1)
    leaf, logits, *rest = inputs(backend, problem)
    losses = lattice(problem)(logits.permute(3, 2, 1, 0).contiguous().permute(3, 2, 1, 0), *rest)
    for weights in torch.tensor([[0.5, 0.0], [2.0, -1.0]]):
        (gradient,) = torch.autograd.grad(losses, leaf, weights.to(losses), retain_graph=True)
        expected = path_sum(problem)[1] * weights.view(-1, 1, 1, 1)
        torch.testing.assert_close(on_host(gradient), expected, rtol=0, atol=2e-5)


@on_every_device
def test_omega_takes_the_rnnt_loss_that_often_and_only_in_training(backend):
    problem = make_problem('tdt', omega=0.3, sigma=0.05)
    tokens_only = replace(problem, logits=problem.logits[..., : problem.blank + 1], settings={})
    plain_losses, plain_gradient = path_sum(tokens_only)
    plain = plain_losses, torch.nn.functional.pad(plain_gradient, [0, len(problem.settings['durations'])])
    random.seed(1)
    draws = [random.random() for _ in range(12)]
    random.seed(1)
    for draw in draws:
        assert_close(solve(backend, problem, lattice), *plain if draw < 0.3 else path_sum(problem))
    problem.settings['omega'] = 1.0
    assert_right(backend, problem, make_loss=lattice, training=False)


@pytest.mark.parametrize('reduction, weight', [('sum', 1), ('mean', 1 / 2)])
def test_loss_classes_keep_their_reductions(reduction, weight):
    problem = make_problem('tdt')
    losses, gradient = path_sum(problem)
    result = solve(Backend('cpu'), problem, loss_class, reduction=reduction)
    assert_close(result, losses.sum(dim=0, keepdim=True) * weight, gradient * weight)


@pytest.mark.parametrize(
    'settings, message',
    [
        ({'durations': []}, '`durations` must be'),
        ({'durations': [0]}, 'at least one of them positive'),
        ({'durations': [-1, 1]}, '`durations` must be'),
        ({'durations': [0.5, 1]}, '`durations` must be'),
        ({'big_blank_durations': [0]}, '`big_blank_durations` must be'),
        ({'durations': [1], 'big_blank_durations': [2]}, 'not both'),
        ({'durations': [0, 1]}, 'num_extra_outputs'),
    ],
)
def test_bad_settings_are_named(settings, message):
    problem = make_problem(tokens=[0, 0])
    with pytest.raises(ValueError, match=message):
        solve(Backend('cpu'), replace(problem, settings=settings), lattice)
