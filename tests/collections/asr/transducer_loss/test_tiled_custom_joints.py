# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Joints with adapters, hooks or code of their own: in tiles where that is exact, and untouched otherwise."""

import random

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from tests.collections.asr.tiny_models import build_model
from tests.collections.asr.transducer_loss.backends import CPU, CUDA
from tests.collections.asr.transducer_loss.fused_steps import Step, Tensors, assert_same, logged_warnings, tiles_of
from tests.collections.asr.transducer_loss.reference import make_problem, random_problem

pytestmark = pytest.mark.unit


def hat(problem=None, **settings):
    from nemo.collections.asr.modules import HATJoint

    return Step(problem, HATJoint, **settings)


def adapted(problem=None, dropout=0.0, strategy=None, **settings):
    from nemo.collections.common.parts.adapter_modules import LinearAdapterConfig
    from nemo.core.classes.mixins.adapter_mixin_strategies import ResidualAddAdapterStrategyConfig

    step = Step(problem, **settings)
    for name in 'on', 'off':
        adapter_strategy = ResidualAddAdapterStrategyConfig(**strategy or {})
        config = LinearAdapterConfig(step.joint.joint_hidden, 3, dropout=dropout, adapter_strategy=adapter_strategy)
        step.joint.add_adapter(name, config)
        nn.init.normal_(step.joint.adapter_layer[name].module[-1].weight)
    step.joint.set_enabled_adapters('off', enabled=False)
    step.joint.to(step.encoded.dtype)
    return step


def subclassed(change=lambda joint, logits: 2 * logits.tanh(), method='joint_after_projection', **layers):
    """Makes steps of a joint whose `method` passes its result through `change`."""

    def make(problem=None, **settings):
        from nemo.collections.asr.modules import RNNTJoint

        def override(self, *inputs):
            return change(self, getattr(RNNTJoint, method)(self, *inputs))

        step = Step(problem, type('Custom', (RNNTJoint,), {method: override}), **settings)
        for name, make_layer in layers.items():
            setattr(step.joint, name, make_layer().to(step.encoded.dtype))
        return step

    return make


def hooked(hook=lambda layer, inputs, output: 0.5 * output, layer='joint_net'):
    def make(problem=None, **settings):
        step = Step(problem, **settings)
        getattr(step.joint, layer).register_forward_hook(hook)
        return step

    return make


def parametrised(problem=None, **settings):
    step = Step(problem, **settings)
    nn.utils.parametrizations.weight_norm(step.joint.joint_net[-1])
    return step


TILED = {
    'HAT': hat,
    'adapter': adapted,
    'subclass': subclassed(),
    'subclass of joint()': subclassed(method='joint'),
    'subclass of a projection': subclassed(method='project_encoder'),
    'hook': hooked(),
    'hook on a projection': hooked(layer='pred'),
    'parametrised weight': parametrised,
}


def test_hat_model_builds_no_logits(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = build_model('hat', joint={'jointnet': {'joint_hidden': 1024}}).eval()
    lengths = {'encoder_lengths': torch.tensor([90, 20]), 'transcript_lengths': torch.tensor([59, 9])}
    inputs = {'encoder_outputs': torch.randn(2, 16, 90), 'decoder_outputs': torch.randn(2, 16, 60)}
    with Tensors() as tensors, torch.no_grad():
        model.joint(**inputs, **lengths, transcripts=torch.randint(7, (2, 59)))
    assert tensors.largest < 90 * 60 * 1024 / 3, 'a tensor spans every cell'


@pytest.mark.parametrize('name', TILED)
def test_logits_are_not_built_after_the_first_step(name):
    step = TILED[name](make_problem(frames=[40, 9], tokens=[29, 4], vocabulary=200), dtype=torch.float32)
    step.losses()
    with tiles_of(200), Tensors() as tensors:
        step.result()
    assert tensors.largest < 40 * 30 * 200 / 3, 'a tensor spans every cell'


@pytest.mark.parametrize('backend', [CPU, CUDA])
@pytest.mark.parametrize('name', TILED)
def test_random_losses_equal_the_path_sum(backend, name):
    for seed in range(8):
        draw = random.Random(seed)
        settings = {
            'log_softmax': draw.choice([None, False]),
            'jointnet': {'activation': draw.choice(['relu', 'tanh'])},
        }
        step = TILED[name](random_problem(seed), **settings).to(backend.name)
        step.joint.temperature = draw.choice([1.0, 0.6])
        with tiles_of(draw.choice([2, 7, 1000])), logged_warnings() as warnings:
            assert_same(step.result(), step.true_result(), 1e-10)
            with torch.inference_mode():
                losses = step.losses()
        assert_same(losses, step.true_result()['losses'], 1e-10)
        assert not warnings


@pytest.mark.parametrize('name', ['adapter', 'hook'])
def test_omega_and_masking_draw_as_they_do_in_sub_batches(name):
    step = TILED[name](make_problem('tdt', [9, 5, 7, 3, 8], [4, 2, 0, 2, 3], omega=0.5), masking_prob=0.4)
    with tiles_of(7), logged_warnings() as warnings:
        for seed in range(4):
            assert_same(step.result(seed), step.dense_result(seed))
    assert not warnings


@pytest.mark.parametrize('backend', [CPU, CUDA])
@pytest.mark.parametrize('name', ['HAT', 'adapter', 'subclass'])
def test_backward_sees_the_dropout_of_forward_and_draws_nothing(backend, name):
    step = TILED[name](jointnet={'dropout': 0.3}, **({'dropout': 0.3} if name == 'adapter' else {})).to(backend.name)
    with tiles_of(7), logged_warnings() as warnings:
        gradient, next_draw = step.result()['encoded'], torch.rand(1, device=backend.name)
        losses = step.losses()
        assert torch.rand(1, device=backend.name) == next_draw
        assert not torch.allclose(step.losses(seed=2), losses)
        direction = torch.randn_like(gradient)
        step.encoded.data += 1e-8 * direction
        assert_same((gradient * direction).sum(), (step.losses() - losses) @ step.scales / 1e-8, 1e-4)
    assert not warnings


def test_backward_leaves_out_tiles_that_do_not_count():
    step = hat(make_problem(frames=[70], tokens=[60]), dtype=torch.float32, hidden=32)
    with tiles_of(64), Tensors() as forward:
        losses = step.losses()
    with Tensors() as backward:
        gradients = step.gradients(losses, step.scales)
    assert backward.multiplications < 0.9 * 3 * forward.multiplications
    dense = step.dense_result()
    for name, gradient in gradients.items():
        assert (gradient - dense[name]).norm() < 1e-5 * dense[name].norm()


@pytest.mark.parametrize('name', ['HAT', 'adapter', 'subclass'])
@pytest.mark.parametrize('dtype', [torch.bfloat16, torch.float16])
def test_autocast(name, dtype):
    step = TILED[name](dtype=torch.float32)
    expected = step.true_result()
    with tiles_of(7), logged_warnings() as warnings, torch.autocast('cpu', dtype):
        losses = step.losses()
    for key, value in {'losses': losses, **step.gradients(losses, step.scales)}.items():
        if expected[key] is not None:
            assert (value - expected[key]).norm() < 8 * torch.finfo(dtype).eps * expected[key].norm(), key
    assert not warnings


def test_only_the_adapter_is_trained():
    step = adapted()
    for leaf in step.encoded, step.decoded, step.joint:
        leaf.requires_grad_(False)
    step.joint.adapter_layer.requires_grad_()
    result = step.result()
    assert_same(result, step.true_result())
    assert result['adapter_layer.off.module.1.weight'] is None


def test_hook_of_a_parameter_gets_the_whole_gradient_once():
    step, seen = hat(), []
    step.joint.joint_net[-1].weight.register_hook(seen.append)
    with tiles_of(7):
        (step.losses() @ step.scales).backward()
    assert len(seen) == 1
    assert_same(seen[0].clone(), step.true_result()['joint_net.1.weight'])


def test_changes_between_forward_and_backward_do_not_reach_the_gradient():
    step = adapted(dropout=0.3, log_softmax=True)
    with step.joint.joint_net.register_forward_hook(lambda layer, inputs, output: 0.5 * output):
        expected, losses = step.result(), step.losses()
    step.joint.eval().temperature = 2.0
    step.joint.set_enabled_adapters(enabled=False)
    assert_same({'losses': losses, **step.gradients(losses, step.scales)}, expected)
    assert not step.joint.training and not step.joint.get_enabled_adapters() and step.joint.temperature == 2


def test_change_outside_the_joint_is_refused():
    gain = [1.0]
    step = hooked(lambda layer, inputs, output: gain[0] * output)()
    losses = step.losses()
    gain[0] = 3.0
    with pytest.raises(RuntimeError, match='use_tiles = False'):
        losses.sum().backward()


def test_second_backward_and_checkpointing_give_the_same_gradient():
    step = TILED['subclass'](jointnet={'dropout': 0.3})
    (first,) = torch.autograd.grad(checkpoint(step.losses, use_reentrant=False), step.encoded, step.scales)
    losses = step.losses()
    for _ in range(2):
        assert first.equal(torch.autograd.grad(losses, step.encoded, step.scales, retain_graph=True)[0])


def later_blanks(joint, logits):
    return logits + 0.001 * torch.arange(logits.shape[1]).view(-1, 1, 1) * torch.eye(logits.shape[3])[-1]


def zero_layer():
    layer = nn.Linear(5, 5)
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def count_calls(joint, logits):
    joint.calls = getattr(joint, 'calls', 0) + 1
    return logits / joint.calls


def with_backward_hook():
    step = Step()
    step.joint.joint_net[-1].register_full_backward_hook(lambda layer, inputs, outputs: (inputs[0].sign(),))
    return step


OUTSIDE = torch.ones(5, dtype=torch.float64, requires_grad=True)
PER_UTTERANCE = torch.tensor([1.0, 2.0]).view(2, 1, 1, 1)
UNTILED = {
    'frame numbers': (subclassed(later_blanks), 'depend on other cells'),
    'beside a masked token': (
        subclassed(lambda joint, logits: logits.cumsum(1) - 1e9 * torch.eye(5)[0]),
        'other cells',
    ),
    'across labels': (subclassed(lambda joint, logits: logits.cumsum(2)), 'depend on other cells'),
    'across the batch': (subclassed(lambda joint, f: f - f.mean(0), 'project_encoder'), 'depend on other cells'),
    'starts at zero': (
        subclassed(lambda joint, logits: logits + joint.context(logits.roll(1, 1)), context=zero_layer),
        'depend on other cells',
    ),
    'state for each utterance': (
        lambda: subclassed(lambda joint, logits: logits * PER_UTTERANCE)(make_problem()),
        'a part of the batch',
    ),
    'batch norm': (
        subclassed(
            lambda joint, logits: joint.norm(logits.movedim(3, 1)).movedim(1, 3), norm=lambda: nn.BatchNorm2d(5)
        ),
        'updates a tensor',
    ),
    'counter': (subclassed(count_calls), 'changes an attribute'),
    'shared noise': (subclassed(lambda joint, logits: logits * torch.rand(())), 'draws random numbers'),
    "Python's noise": (subclassed(lambda joint, logits: logits * random.random()), 'draws random numbers'),
    'shared dropout': (subclassed(lambda joint, f: nn.functional.dropout(f), 'project_encoder'), 'draws random'),
    'masking in a subclass': (lambda: subclassed()(masking_prob=0.5), 'draws random numbers'),
    'outside parameter': (hooked(lambda layer, inputs, output: output * OUTSIDE), 'trains tensors'),
    'stochastic depth': (lambda: adapted(strategy={'stochastic_depth': 0.5}), 'stochastic_depth'),
    'backward hook': (with_backward_hook, 'backward hook'),
}


@pytest.mark.parametrize('name', UNTILED)
def test_joint_that_cannot_be_tiled_runs_as_before_and_says_so_once(name):
    make, reason = UNTILED[name]
    step, untouched = make(), make()
    untouched.joint.use_tiles = False
    with logged_warnings() as warnings:
        for seed in range(2):
            assert_same(step.result(seed), untouched.result(seed), 1e-12)
    assert len(warnings) == 1 and reason in warnings[0], warnings
    assert_same(step.joint.state_dict(), untouched.joint.state_dict(), 0)


READERS = {
    'output': lambda inputs, output: output,
    'input': lambda inputs, output: inputs[0],
    'detached': lambda inputs, output: output.detach(),
    'auxiliary loss': lambda inputs, output: output.square().mean(),
    'number': lambda inputs, output: torch.tensor(output.max().item()),
}


@pytest.mark.parametrize('layer', ['joint_net', 'enc'])
@pytest.mark.parametrize('reader', READERS)
def test_hook_that_reads_the_joint_sees_what_it_did_without_tiles(reader, layer):
    def two_steps(use_tiles):
        seen, gradients = [], []
        step = hooked(lambda _, *tensors: seen.append(READERS[reader](*tensors)), layer)(jointnet={'dropout': 0.2})
        step.joint.use_tiles = use_tiles
        for seed in range(2):
            total = step.losses(seed).sum() + sum(one.sum() for one in seen[-3:])
            gradients.append(step.gradients(total, torch.ones(())))
        return seen, gradients

    assert_same(two_steps(True), two_steps(False), 1e-12)


def test_adapters_auxiliary_loss_is_that_of_the_sub_batches():
    from nemo.core.classes.mixins import AccessMixin

    def registered(use_tiles):
        step = adapted(strategy={'l2_lambda': 0.1})
        step.joint.use_tiles = use_tiles
        try:
            step.losses()
            return step.joint.adapter_layer['on']._registry['adapter_loss']
        finally:
            AccessMixin.set_access_enabled(False)

    assert len(registered(False)) == 3
    assert_same(registered(True), registered(False), 0)


def test_schedule_that_makes_a_joint_untileable_is_noticed_at_that_step():
    step = subclassed(lambda joint, logits: later_blanks(joint, logits) if joint.is_late else logits)()
    for step.joint.is_late in False, True:
        with tiles_of(7), logged_warnings() as warnings:
            assert_same(step.result(), step.true_result())
        assert len(warnings) == step.joint.is_late
