# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""The simulated GPU catches each planted fault, lets right code pass, and leaves the numbers alone."""

import io
import multiprocessing

import pytest
import torch
import torch.distributed as dist

from tests.collections.asr import tone_corpus
from tests.collections.asr.tiny_models import build_model, build_trainer, lhotse_set
from tests.multirank import run_ranks
from tests.multirank.devices import CPU, join_ranks, ranks_on
from tests.multirank.simulated_gpu import SIMULATED_GPU, DeviceFault, costs

pytestmark = pytest.mark.integration


def simulated(world_size, function, *args):
    with ranks_on(SIMULATED_GPU):
        return run_ranks(world_size, function, *args)


def reloaded(tensor, **options):
    file = io.BytesIO()
    torch.save(tensor, file)
    return torch.load(io.BytesIO(file.getvalue()), **options)


def in_a_forked_process(function):
    fork = multiprocessing.get_context('fork')
    errors = fork.SimpleQueue()
    fork.Process(target=lambda: errors.put(refusal(function))).start()
    if error := errors.get():
        raise DeviceFault(error)


def rnn_backward(x, training, packed=False):
    rnn, steps = torch.nn.LSTM(2, 2).cuda().train(training), x.view(1, 1, 2)
    output = rnn(torch.nn.utils.rnn.pack_padded_sequence(steps, [1]))[0][0] if packed else rnn(steps)[0]
    output.sum().backward()


def other_gpu():
    return f'cuda:{1 - dist.get_rank()}'


def differing(first, second):
    return (first, second)[dist.get_rank()]


# Each gets a device tensor of two ones.
FAULTS = {
    'mixed devices': (lambda x: x + torch.ones(2), 'add mixes host and device'),
    'stacked with a host scalar': (lambda x: torch.stack([x[0], torch.tensor(1.0)]), 'stack mixes'),
    'added into a host scalar': (lambda x: torch.tensor(1.0).add_(x[0]), 'add_ mixes'),
    'host module': (lambda x: torch.nn.Linear(2, 2)(x), 'mixes host and device'),
    'device index into a host tensor': (lambda x: torch.ones(2)[x.long()], 'index mixes'),
    'mixed in inference mode': (torch.inference_mode()(lambda x: x @ torch.ones(2)), 'mixes host and device'),
    'numpy': (lambda x: x.numpy(), '.numpy() of a device tensor'),
    'numpy after loading': (lambda x: reloaded(x).numpy(), '.numpy() of a device tensor'),
    'other GPU': (lambda x: x.to(other_gpu()), 'is used by the rank that owns'),
    'loaded to another GPU': (lambda x: reloaded(x, map_location=other_gpu()), 'is used by the rank that owns'),
    'forked process': (lambda x: in_a_forked_process(lambda: x + 1), 'a forked process uses the GPU'),
    'RNN in evaluation mode': (lambda x: rnn_backward(x, False), 'cuDNN refuses'),
    'packed RNN in evaluation mode': (lambda x: rnn_backward(x, False, packed=True), 'cuDNN refuses'),
    'BCE under autocast': (lambda x: torch.autocast('cuda')(torch.nn.BCELoss())(x, x), 'binary_cross_entropy under'),
    'host tensor in a collective': (lambda x: dist.all_reduce(x.cpu()), 'allreduce of a host tensor'),
    'pickled device tensor': (lambda x: dist.all_gather_object([None] * 2, {'x': x}), 'pickled for other ranks'),
    'sizes differ': (lambda x: dist.all_reduce(differing(x, x[:1])), 'rank 1: allreduce of 1 torch.float32'),
    'dtypes differ': (lambda x: dist.all_reduce(differing(x, x.int())), 'rank 1: allreduce of 2 torch.int32'),
    'kinds differ': (lambda x: dist.all_reduce(x) if dist.get_rank() else dist.broadcast(x, 0), 'rank 0: broadcast'),
}
# With the host syncs that each takes.
ALLOWED = {
    'arithmetic': (lambda x: (x * 2 + torch.zeros_like(x) + x.new_ones(2)).sum(), 0),
    'host scalar': (lambda x: x * torch.tensor(2.0), 0),
    'non-blocking copy': (lambda x: torch.ones(2).to(x.device, non_blocking=True) + x, 0),
    'blocking copy': (lambda x: torch.tensor([1.0, 2.0], device=x.device) + x, 1),
    'item': (lambda x: x[0].item(), 1),
    'item in inference mode': (torch.inference_mode()(lambda x: x[0].item()), 1),
    'truth': (lambda x: bool(x.any()), 1),
    'tolist': (lambda x: x.tolist(), 1),
    'numpy of a copy': (lambda x: x.cpu().numpy(), 1),
    'mask': (lambda x: x[x > 0], 1),
    'host index': (lambda x: x[torch.tensor([0])], 1),
    'collective': (lambda x: dist.all_reduce(x), 0),
    'host tensor on gloo': (lambda x: dist.all_reduce(torch.ones(1), group=dist.new_group(backend='gloo')), 0),
}


def refusal(function, *args):
    try:
        function(*args)
    except DeviceFault as fault:
        return str(fault)
    return ''


def try_each():
    join_ranks()
    outcomes = {}
    for name, (function, _) in (FAULTS | ALLOWED).items():
        x, before = torch.ones(2, device='cuda'), costs.copy()
        outcomes[name] = refusal(function, x), (costs - before).syncs.total()
    rnn_backward(x, True), rnn_backward(x, True, packed=True), reloaded(x, map_location='cpu').numpy()
    return outcomes


@pytest.fixture(scope='module')
def outcomes():
    return simulated(2, try_each)


@pytest.mark.parametrize('name', FAULTS)
def test_planted_fault_is_caught_at_its_line(outcomes, name):
    for message, _ in (of_rank[name] for of_rank in outcomes):
        assert FAULTS[name][1] in message
        assert 'test_simulated_gpu.py:' in message


@pytest.mark.parametrize('name', ALLOWED)
def test_right_code_passes_and_its_syncs_are_counted(outcomes, name):
    assert [of_rank[name] for of_rank in outcomes] == [('', ALLOWED[name][1])] * 2


def normalise_in_parts():
    join_ranks()
    torch.manual_seed(0)
    whole, norm = torch.randn(5, 3, 4, requires_grad=True), torch.nn.BatchNorm1d(3)
    (norm(whole) * whole.detach().sin()).sum().backward()
    own = differing(slice(0, 2), slice(2, 5))
    part, synced = whole.detach()[own].cuda().requires_grad_(), torch.nn.SyncBatchNorm(3).cuda()
    (synced(part) * part.detach().sin()).sum().backward()
    dist.all_reduce(synced.weight.grad)
    pairs = (
        (part.grad, whole.grad[own]),
        (synced.running_var, norm.running_var),
        (synced.weight.grad, norm.weight.grad),
    )
    return max((found.cpu() - expected).abs().max().item() for found, expected in pairs)


def test_sync_batch_norm_is_batch_norm_of_all_ranks():
    assert max(simulated(2, normalise_in_parts)) < 1e-5


def dtypes_under_autocast():
    x, layer = torch.ones(1, 2, device='cuda'), torch.nn.Linear(2, 2).cuda()
    with torch.autocast('cuda'):
        with torch.autocast('cuda', torch.float32):
            inner = layer(x)
        return torch.is_autocast_enabled(), layer(x).dtype, layer(x).log_softmax(1).dtype, inner.dtype


def test_autocast_gives_cudas_dtypes():
    assert simulated(1, dtypes_under_autocast) == [(True, torch.float16, torch.float32, torch.float32)]


def fit(manifest):
    torch.backends.mkldnn.enabled = False
    trainer = build_trainer()
    model = build_model('hybrid', trainer, train_ds=lhotse_set(manifest, batch_size=2))
    devices = []
    model.encoder.register_forward_hook(lambda module, args, output: devices.append(str(output[0].device)))
    trainer.fit(model)
    return (
        dist.get_backend(),
        devices,
        torch.cat([weight.detach().flatten() for weight in model.parameters()]).tolist(),
    )


def test_trainer_takes_it_for_a_gpu_and_learns_what_it_does_on_a_cpu(tmp_path):
    manifest = tone_corpus.write_manifest(tmp_path / 'train.json', tone_corpus.random_texts(8, seed=0))
    with ranks_on(CPU):
        _, (_, _, expected) = run_ranks(2, fit, manifest)
    _, (backend, devices, weights) = simulated(2, fit, manifest)
    assert (backend, devices) == ('nccl', ['cuda:1'] * 2)
    assert weights == pytest.approx(expected, abs=1e-5)


def count_launches():
    x, before = torch.ones(4, device='cuda'), costs.copy()
    (x[:2] + 1).view(2, 1).exp_(), torch.empty_like(x), torch.ones(4) + 1, torch.zeros(2, device='cuda')
    return (costs - before).launches


def test_operators_on_the_device_count_as_launches_but_views_do_not():
    assert simulated(1, count_launches) == [{'add': 1, 'exp_': 1, 'zeros': 1}]
