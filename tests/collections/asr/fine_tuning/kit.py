# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""More model classes and tokenizers, and a way to check many of them on one rank."""

import string
from pathlib import Path

from tests.collections.asr import tiny_models, tone_corpus
from tests.collections.asr.ranks import models as families
from tests.multirank import run_ranks
from tests.multirank.devices import current_device

LETTERS = list(' ' + string.ascii_lowercase)


def check_each(check, cases, *arguments):
    """Calls `check(case, *arguments)` for each case. They share a rank, since its first model is slow to build."""
    (failures,) = run_ranks(1, _failures, check, cases, arguments)
    assert not failures, '\n'.join(failures)


def _failures(check, cases, arguments):
    import traceback

    failures = []
    for case in cases:
        try:
            check(case, *arguments)
        except Exception:
            failures.append(f'{case}: {traceback.format_exc()}')
    return failures


def build(kind, trainer=None, **overrides):
    """A model on the rank's device. Also builds 'hybrid_eou', 'multitalker', and such as 'tdt_char'."""
    from omegaconf import OmegaConf

    from nemo.collections.asr import models
    from nemo.collections.asr.models.asr_eou_models import EncDecHybridRNNTCTCBPEEOUModel

    if kind == 'hybrid_eou':
        cls, config = EncDecHybridRNNTCTCBPEEOUModel, families._config('eou')
        config['aux_ctc'] = tiny_models._config('hybrid')['aux_ctc']
    elif kind == 'multitalker':
        cls, config = models.EncDecMultiTalkerRNNTBPEModel, tiny_models._config('rnnt')
        config.update(spk_kernel_type='ff', spk_kernel_layers=[0])
    elif kind.endswith('_char'):
        family = kind.removesuffix('_char')
        config = families._config('ctc') if family == 'ctc' else tiny_models._config(family)
        classes = {'ctc': models.EncDecCTCModel, 'hybrid': models.EncDecHybridRNNTCTCModel}
        cls, config['labels'] = classes.get(family, models.EncDecRNNTModel), LETTERS
        del config['tokenizer']
        if family in classes:
            config.get('aux_ctc', config)['decoder'].update(vocabulary=LETTERS, num_classes=len(LETTERS))
    else:
        return families.build(kind, trainer, **overrides).to(current_device().type)
    return cls(OmegaConf.merge(config, overrides), trainer).to(current_device().type)


def letter_tokenizer(name, *last_pieces):
    """The folder of a tokenizer that is larger than the models' own, and gives other ids."""
    import sentencepiece
    from sentencepiece import sentencepiece_model_pb2

    folder = tone_corpus.write_tokenizer(Path(name).resolve())
    path = folder / 'tokenizer.model'
    with path.open('wb') as file:
        options = {'model_type': 'char', 'bos_id': -1, 'eos_id': -1, 'minloglevel': 2}
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(tone_corpus.WORDS), model_writer=file, **options
        )
    model = sentencepiece_model_pb2.ModelProto.FromString(path.read_bytes())
    for piece in last_pieces:
        model.pieces.add(piece=piece, type=model.SentencePiece.USER_DEFINED)
    path.write_bytes(model.SerializeToString())
    return str(folder)


def flags(model):
    """Everything that inference switches."""
    state = {f'{name} requires_grad': weight.requires_grad for name, weight in model.named_parameters()}
    for name, module in model.named_modules():
        state |= {f'{name} {key}': getattr(module, key, None) for key in ('training', 'dither', 'pad_to')}
    return state


def assert_same(first, second, problem):
    changed = {key: (first.get(key), second.get(key)) for key in first | second if first.get(key) != second.get(key)}
    assert not changed, f'{problem}: {changed}'


def mix_modes(model):
    """Freezes every third module and parameter."""
    model.train()
    for module in list(model.modules())[2::3]:
        module.training = False
    for weight in list(model.parameters())[::3]:
        weight.requires_grad = False


def same_weights(first, second):
    first, second = first.state_dict(), second.state_dict()
    return first.keys() == second.keys() and all(value.cpu().equal(second[key].cpu()) for key, value in first.items())
