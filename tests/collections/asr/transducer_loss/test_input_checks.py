# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import pytest
import torch

from tests.collections.asr.tiny_models import build_model
from tests.collections.asr.transducer_loss.backends import (
    CPU,
    CUDA,
    SIMULATOR,
    assert_kernels_right,
    inputs,
    loss_class,
    public_loss,
    solve,
)
from tests.collections.asr.transducer_loss.reference import KINDS, make_problem

pytestmark = pytest.mark.unit

FAULTS = {
    'no frames': ('frames', 0, 'has 0 frames'),
    'too many frames': ('frames', 4, 'has a length of 4 frames'),
    'too many labels': ('tokens', 3, 'has a length of 3 labels'),
    'negative length': ('tokens', -1, 'has a length of -1 labels'),
    'negative label': ('labels', -1, 'has the label -1'),
    'blank as label': ('labels', 4, 'has the label 4, outside the vocabulary of 4'),
    'label past the outputs': ('labels', 99, 'has the label 99'),
}


def refuse(backend, kind, fault, **options):
    field, value, message = FAULTS[fault]
    problem = make_problem(kind, frames=[3, 3, 3], tokens=[2, 2, 2], vocabulary=4)
    getattr(problem, field)[1] = value
    with pytest.raises(ValueError, match=f'batch index 1 {message}'):
        backend.run(solve, problem, **options)


@pytest.mark.parametrize('fault', FAULTS)
@pytest.mark.parametrize('kind', KINDS)
@pytest.mark.parametrize('make_loss', [public_loss, loss_class])
@pytest.mark.parametrize('backend', [CPU, CUDA])
def test_bad_utterance_is_named(backend, make_loss, kind, fault):
    refuse(backend, kind, fault, make_loss=make_loss)


@pytest.mark.parametrize('fault', ['no frames', 'blank as label'])
@pytest.mark.parametrize('backend', [SIMULATOR])
def test_bad_utterance_never_reaches_a_kernel(backend, fault):
    refuse(backend, 'tdt', fault)


@pytest.mark.parametrize(
    'kind, name', [('rnnt', 'pytorch'), ('tdt', 'tdt_pytorch'), ('multiblank', 'multiblank_rnnt_pytorch')]
)
@pytest.mark.parametrize('backend', [CPU])
def test_reference_losses_check_labels_too(backend, kind, name):
    refuse(backend, kind, 'negative label', loss_name=name)


@pytest.mark.parametrize('kind', KINDS)
@pytest.mark.parametrize('make_loss', [public_loss, loss_class])
@pytest.mark.parametrize('backend', [SIMULATOR, CUDA])
def test_padding_of_any_size_and_content_is_ignored(backend, make_loss, kind):
    problem = make_problem(kind, frames=[6, 6], tokens=[4, 4])
    problem.frames, problem.tokens = [4, 3], [1, 2]
    problem.logits[0, 4:] = problem.logits[1, 3:] = problem.logits[0, :, 2:] = torch.nan
    problem.labels[:, 2:], problem.labels[0, 1] = -1, 99
    assert_kernels_right(backend, problem, make_loss=make_loss)


class HostReads(torch.overrides.TorchFunctionMode):
    """Counts the calls that make the host wait for a device."""

    count = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.count += function.__name__ in ('item', 'tolist', 'cpu', 'nonzero', '__bool__', '__int__', '__index__')
        return function(*args, **kwargs or {})


def count_host_reads(backend, make_loss):
    problem = make_problem()
    solve(backend, problem)  # whatever happens once per process
    loss, (_, *tensors) = make_loss(problem), inputs(backend, problem)
    with HostReads() as reads:
        loss(*tensors)
    return reads.count


@pytest.mark.parametrize('make_loss, without_checks', [(public_loss, 4), (loss_class, 2)])
@pytest.mark.parametrize('backend', [SIMULATOR])
def test_checks_add_no_wait_for_the_device(backend, make_loss, without_checks):
    assert 0 < backend.run(count_host_reads, make_loss) <= without_checks


@pytest.mark.parametrize('kind', ['rnnt', 'sampled'])
def test_fused_joint_names_the_index_in_the_whole_batch_and_stays_usable(kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = build_model(kind)
    labels, tokens, encoded = torch.arange(10).view(5, 2) % 7, torch.full([5], 2), torch.randn(5, 16, 4)

    def loss(frames, labels=labels):
        torch.manual_seed(0)
        decoded = model.decoder(targets=labels, target_length=tokens)[0]
        lengths = {'encoder_lengths': torch.tensor(frames), 'transcript_lengths': tokens}
        return model.joint(encoder_outputs=encoded, decoder_outputs=decoded, transcripts=labels, **lengths)[0]

    before = loss([4, 4, 4, 4, 4])
    with pytest.raises(ValueError, match='batch index 3 has 0 frames'):
        loss([4, 4, 4, 0, 4])
    with pytest.raises(ValueError, match='batch index 3 has a length of 5 frames'):
        loss([4, 4, 4, 5, 4])
    if kind == 'rnnt':  # the sampled joint renumbers its labels
        with pytest.raises(ValueError, match='batch index 3 has the label 8'):
            loss([4, 4, 4, 4, 4], labels.index_fill(0, torch.tensor([3]), 8))
    assert model.loss._loss.blank == model.tokenizer.vocab_size
    assert torch.equal(loss([4, 4, 4, 4, 4]), before)
