# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import shutil
from pathlib import Path

import pytest

from tests.collections.asr import tone_corpus
from tests.collections.asr.fine_tuning.kit import LETTERS, assert_same, build, check_each, flags, mix_modes

pytestmark = pytest.mark.integration


def edited_tokenizer(folder, name, edit):
    """A copy of a tokenizer in which `edit` has changed the list of pieces after <unk>."""
    from sentencepiece import sentencepiece_model_pb2

    path = Path(shutil.copytree(folder, name, dirs_exist_ok=True), 'tokenizer.model')
    model = sentencepiece_model_pb2.ModelProto.FromString(path.read_bytes())
    pieces = edit([piece.piece for piece in model.pieces[1:]])
    del model.pieces[1:]
    for piece in pieces:
        model.pieces.add(piece=piece)
    path.write_bytes(model.SerializeToString())
    return str(path.parent.resolve())


def extend(model, kind):
    """Adds tokens, and moves the old ones."""
    from omegaconf import OmegaConf

    if kind.endswith('_char'):
        return model.change_vocabulary(['\u00e4', *reversed(LETTERS), '\u00f6'], keep_weights=True)
    words = tone_corpus.write_tokenizer(Path('words').resolve())
    more = edited_tokenizer(words, 'more', lambda pieces: ['\u2581ut', *reversed(pieces), '\u2581si'])
    if kind not in ('canary', 'ctc, second language'):
        return model.change_vocabulary(more, 'bpe', keep_weights=True)
    other = edited_tokenizer(words, 'other', lambda pieces: ['\u2581eins', pieces[0]])
    langs = {'de': {'dir': other, 'type': 'bpe'}, 'en': {'dir': more, 'type': 'bpe'}}
    config = {'type': 'agg', 'langs': langs}
    if kind == 'canary':
        config['langs'] = {'spl_tokens': {'dir': model.cfg.tokenizer.langs.spl_tokens.dir, 'type': 'bpe'}, **langs}
    return model.change_vocabulary(OmegaConf.create(config), 'agg', keep_weights=True)


def transcripts(model, files):
    import soundfile

    audio = [soundfile.read(path, dtype='float32')[0] for path in files]
    prompt = (
        {'source_lang': 'en', 'target_lang': 'en', 'task': 'asr', 'pnc': 'yes'} if hasattr(model, 'prompt') else {}
    )
    found = [result.text for result in model.transcribe(audio, verbose=False, **prompt)]
    if hasattr(model, 'ctc_decoder'):
        model.cur_decoder = 'ctc'
        found += [result.text for result in model.transcribe(audio, verbose=False)]
        model.cur_decoder = 'rnnt'
    return [' '.join(text.replace('<unk>', ' \u2047 ').split()) for text in found]  # as a single tokenizer writes it


def keep_transcripts(kind, files):
    import torch

    model = build(kind.partition(',')[0])
    torch.manual_seed(1)
    for name, weight in model.named_parameters():
        if not name.startswith(('encoder.', 'transf_decoder._decoder')):
            weight.data.normal_(std=0.1 if name.endswith('bias') else 1)
    if kind == 'canary':  # rows that are no token's
        model.log_softmax.mlp.layer0.bias.data[model.tokenizer.vocab_size :] = -1000
    if kind == 'hat':
        model.joint.blank_pred[-2].bias.data.fill_(-20)
    expected = transcripts(model, files)
    mix_modes(model)
    before = flags(model)
    extend(model, kind)
    after = flags(model)
    heads = [key for key in before if key.startswith(('decoder', 'joint.joint_net', 'ctc_decoder'))]
    assert_same(*({key: state[key] for key in heads} for state in (before, after)), 'modes or frozen weights changed')
    assert transcripts(model, files) == expected
    assert any(expected)


def test_extended_model_transcribes_as_before(corpus):
    files = [row['audio_filepath'] for row in corpus.rows[:3]]
    check_each(keep_transcripts, ['ctc', 'tdt', 'hybrid_char', 'ctc, second language', 'canary'], files)


def test_so_does_every_other_class(corpus):
    files = [row['audio_filepath'] for row in corpus.rows[:3]]
    check_each(keep_transcripts, ['rnnt', 'hybrid', 'multiblank', 'hat', 'sampled', 'ctc_char', 'tdt_char'], files)
