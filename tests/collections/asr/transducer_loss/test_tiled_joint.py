# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""RNNTJoint's own network, in tiles."""

import math
import random

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from tests.collections.asr.tiny_models import build_model
from tests.collections.asr.transducer_loss.backends import CPU, CUDA
from tests.collections.asr.transducer_loss.fused_steps import Step, Tensors, assert_same, logged_warnings, tiles_of
from tests.collections.asr.transducer_loss.reference import KINDS, make_problem, random_problem

pytestmark = pytest.mark.unit

on_each_device = pytest.mark.parametrize('backend', [CPU, CUDA])


@pytest.mark.parametrize('compute_wer', [False, True])
@pytest.mark.parametrize('training', [True, False])
@pytest.mark.parametrize('kind', ['rnnt', 'tdt', 'multiblank', 'hybrid_prompt'])
def test_logits_are_never_built(kind, training, compute_wer, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = build_model(kind, joint={'jointnet': {'joint_hidden': 1024, 'dropout': 0.1}}).train(training)
    lengths = {'encoder_lengths': torch.tensor([90, 20]), 'transcript_lengths': torch.tensor([59, 9])}
    inputs = {'encoder_outputs': torch.randn(2, 16, 90), 'decoder_outputs': torch.randn(2, 16, 60)}
    with Tensors() as tensors, torch.set_grad_enabled(training):
        loss = model.joint(**inputs, **lengths, transcripts=torch.randint(7, (2, 59)), compute_wer=compute_wer)[0]
        if training:
            loss.backward()
    assert tensors.largest < 90 * 60 * 1024 / 3, 'a tensor spans every cell'


@on_each_device
def test_random_joints_and_losses_equal_the_path_sum(backend):
    for seed in range(60):
        draw = random.Random(seed)
        jointnet = {'activation': draw.choice(['relu', 'tanh', 'sigmoid'])}
        step = Step(random_problem(seed), jointnet=jointnet, log_softmax=draw.choice([None, True, False]))
        step.joint.temperature = draw.choice([1.0, 0.6])
        with tiles_of(draw.choice([1, 7, 1000])):
            assert_same(step.to(backend.name).result(), step.true_result(), 1e-10)


@pytest.mark.parametrize('reduction', ['mean', 'sum', 'mean_batch', 'mean_volume'])
def test_reductions(reduction):
    step = Step(make_problem(frames=[9, 5, 7], tokens=[4, 1, 3]))
    step.joint.loss.reduction, step.scales = reduction, torch.tensor(3.0, dtype=torch.float64)
    assert_same(step.result(), step.dense_result())


def test_lengths_and_labels_may_be_of_any_type():
    step = Step()
    inputs = step.inputs()
    inputs.update(encoder_lengths=inputs['encoder_lengths'].float(), transcripts=inputs['transcripts'].short())
    assert_same(step.joint(**inputs)[0], step.losses())


def test_omega_and_masking_draw_as_they_do_in_sub_batches():
    step = Step(make_problem('tdt', [9, 5, 7, 3, 8], [4, 2, 0, 2, 3], omega=0.5, sigma=0.1), masking_prob=0.4)
    totals = set()
    for seed in range(8):
        tiled, next_draws = step.result(seed), (random.random(), torch.rand(1))
        assert_same(tiled, step.dense_result(seed))
        assert next_draws == (random.random(), torch.rand(1))
        totals.add(tiled['losses'].sum().item())
    assert len(totals) == 8


@on_each_device
@pytest.mark.parametrize('activation', ['relu', 'tanh', 'sigmoid'])
def test_backward_sees_the_dropout_of_forward(backend, activation):
    step = Step(hidden=70, jointnet={'activation': activation, 'dropout': 0.3}).to(backend.name)
    with tiles_of(7):
        result = step.result()
        assert not torch.allclose(step.losses(seed=2), result['losses'])
        for name, leaf in [('encoded', step.encoded), *step.joint.named_parameters()]:
            direction, sides = torch.randn_like(leaf), []
            for distance in 1e-7, -2e-7, 1e-7:
                leaf.data += distance * direction
                sides.append(step.losses().detach() @ step.scales)
            assert_same((result[name] * direction).sum(), (sides[0] - sides[1]) / 2e-7)
    step.joint.eval()
    assert_same(step.result(), step.true_result())


@on_each_device
@pytest.mark.parametrize('probability', [1e-9, 0.1, 0.5, 0.85, 1.0])
def test_dropout_drops_its_share_independently(backend, probability):
    from nemo.collections.asr.parts.transducer_loss.tiles.dropout import DropoutBits

    torch.manual_seed(0)
    dropout = DropoutBits(probability, 20_000, torch.empty(70, device=backend.name), cells_per_draw=3000)
    masks, keep = dropout.masks(slice(None)), 1 - probability
    assert (masks.mean(0) - keep).abs().max() < 0.02
    for pairs in masks[1:] * masks[:-1], masks[3000:] * masks[:-3000], masks[:, 1:] * masks[:, :-1]:
        assert pairs.mean().item() == pytest.approx(keep**2, abs=0.003)
    assert dropout.gain == pytest.approx(1 / keep if keep else 0, rel=1e-4)


def test_dropout_scales_what_it_keeps():
    step = Step(make_problem(frames=[3], tokens=[1]), hidden=40_000, jointnet={'dropout': 0.5})
    with torch.no_grad():  # all units add alike to the blank's logit, so that the noise averages out
        step.joint.enc.bias.fill_(1)
        step.joint.joint_net[-1].weight.zero_()[-1] = 3 / 40_000
    with_dropout = step.losses()
    step.joint.eval()
    assert_same(with_dropout, step.losses(), 0.02)


def test_backward_leaves_out_only_cells_that_do_not_count():
    step = Step(make_problem(frames=[70], tokens=[60]), dtype=torch.float32, hidden=32)
    with Tensors() as forward:
        losses = step.losses()
    with Tensors() as backward:
        gradients = step.gradients(losses, step.scales)
    assert backward.multiplications < 0.8 * 3 * forward.multiplications
    dense = step.dense_result()
    for name, gradient in gradients.items():
        assert (gradient - dense[name]).norm() < 1e-5 * dense[name].norm()


@on_each_device
@pytest.mark.parametrize('kind', KINDS)
@pytest.mark.parametrize('dtype', [torch.bfloat16, torch.float16])
def test_autocast_with_loss_scaling(backend, dtype, kind):
    step = Step(make_problem(kind, [9, 5], [4, 2], clamp=0.1), dtype=torch.float32).to(backend.name)
    step.scales *= 256
    expected = step.true_result()
    with torch.autocast(backend.name, dtype):
        losses = step.losses()
    assert losses.dtype == torch.float32
    for name, value in {'losses': losses, **step.gradients(losses, step.scales)}.items():
        assert (value - expected[name]).norm() < 4 * torch.finfo(dtype).eps * expected[name].norm(), name


@pytest.mark.parametrize('overflow', ['logits', 'gradient'])
def test_loss_scaling_sees_an_overflow(overflow):
    step = Step(dtype=torch.float32)
    if overflow == 'logits':
        step.joint.joint_net[-1].bias.data[0] = 1e6
    with torch.autocast('cpu', torch.float16):
        losses = step.losses()
    gradients = step.gradients(losses, step.scales * (1e9 if overflow == 'gradient' else 1))
    assert not any(gradients[name].isfinite().all() for name in ('encoded', 'decoded', 'joint_net.1.weight'))


def test_batch_that_no_alignment_fits_has_zero_gradients():
    result = Step(make_problem('tdt', [3], [1], durations=[2])).result()
    assert result.pop('losses').tolist() == [math.inf]
    assert not any(gradient.any() for gradient in result.values())


@pytest.mark.parametrize('trained', ['encoded', 'decoded', 'joint_net.1.weight', 'joint_net.1.bias'])
def test_frozen_parts(trained):
    step = Step()
    for name, leaf in [('encoded', step.encoded), ('decoded', step.decoded), *step.joint.named_parameters()]:
        leaf.requires_grad_(name == trained)
    assert_same(step.result(), step.true_result())


def test_second_backward_and_checkpointing_give_the_same_gradient():
    step = Step(jointnet={'dropout': 0.3})
    losses = step.losses()
    (first,) = torch.autograd.grad(losses, step.encoded, step.scales, retain_graph=True)
    (second,) = torch.autograd.grad(losses, step.encoded, step.scales)
    (third,) = torch.autograd.grad(checkpoint(step.losses, use_reentrant=False), step.encoded, step.scales)
    assert first.any() and first.equal(second) and first.equal(third)


def test_settings_that_change_before_backward_do_not_reach_it():
    step = Step(jointnet={'dropout': 0.3}, log_softmax=True)
    expected, losses = step.result(), step.losses()
    step.joint.eval().temperature = 2.0
    assert_same({'losses': losses, **step.gradients(losses, step.scales)}, expected)


@pytest.mark.parametrize('how', ['hook', 'subclass'])
def test_loss_that_reads_the_logits_gets_them(how):
    step, seen = Step(), []

    class Reading(type(step.joint.loss)):
        def forward(self, **inputs):
            seen.append(len(inputs['log_probs']))
            return super().forward(**inputs)

    if how == 'hook':
        step.joint.loss._loss.register_forward_pre_hook(
            lambda _, __, kw: seen.append(len(kw['acts'])), with_kwargs=True
        )
    else:
        step.joint.set_loss(Reading(step.problem.blank, None))
    with logged_warnings() as warnings:
        step.losses()
        assert_same(step.result(), step.true_result())
    assert seen == [2, 2, 1] * 2
    assert len(warnings) == 1 and 'because the loss has a' in warnings[0]


@pytest.mark.parametrize('use_tiles', [True, False])
def test_sampled_joint_says_once_that_it_builds_its_logits(use_tiles):
    from nemo.collections.asr.modules import SampledRNNTJoint

    step = Step(joint_class=SampledRNNTJoint, n_samples=2)
    step.joint.use_tiles = use_tiles
    with logged_warnings() as warnings:
        step.losses(), step.losses()
    assert ['it samples its vocabulary' in warning for warning in warnings] == [True] * use_tiles
