# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

from pathlib import Path

import pytest
import sentencepiece

from tests.collections.asr.fine_tuning.kit import build, check_each

pytestmark = pytest.mark.integration

CONFIDENCE = {'preserve_frame_confidence': True, 'preserve_word_confidence': True, 'aggregation': 'min'}
# Each text, in parts that end up in one word.
TEXTS = [['red -', ' green'], ['red', '\u00a0', 'green'], ['red', ' gr\u00fc\u00dfe ,', '  blue'], ['red', ' green.']]


def model_with_punctuation(kind):
    if kind.endswith('_char'):
        model = build(kind)
        model.change_vocabulary(sorted(set(''.join(map(''.join, TEXTS)))))
        return model
    Path('bytes').mkdir(exist_ok=True)
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(['red - green', 'blue, red. green'] * 9),
        model_prefix='bytes/tokenizer',
        model_type='bpe',
        vocab_size=290,
        byte_fallback=True,
        normalization_rule_name='identity',
        minloglevel=2,
    )
    Path('bytes/vocab.txt').write_text('unused')
    return build(kind, tokenizer={'dir': 'bytes'})


def ids_of(model, text):
    if hasattr(model, 'tokenizer'):
        return model.tokenizer.text_to_ids(text)
    return list(map(list(getattr(model, 'joint', model.decoder).vocabulary).index, text))


def score_words(kind):
    from omegaconf import OmegaConf

    from nemo.collections.asr.parts.utils.rnnt_utils import Hypothesis

    model = model_with_punctuation(kind)
    settings = OmegaConf.merge(OmegaConf.to_container(model.cfg.decoding), {'confidence_cfg': CONFIDENCE})
    model.change_decoding_strategy(settings, verbose=False)
    for parts in TEXTS:
        ids, frames, expected = [], [], []
        for count, part in enumerate(parts, start=1):
            ids = ids_of(model, ''.join(parts[:count]))
            frames += [1 - count / 10] * (len(ids) - len(frames))
            expected += [1 - count / 10] * bool(part.strip())
        hypothesis = Hypothesis(0.0, ids, timestamp=list(range(len(ids))), frame_confidence=frames)
        if 'ctc' in kind:
            hypothesis.text = ids, [1] * len(ids), [1] * len(ids)
        else:
            hypothesis.frame_confidence = [[frame] for frame in frames]
            model.decoding.decode_hypothesis([hypothesis])
        assert len(model.decoding.decode_tokens_to_str_with_strip_punctuation(ids).split()) == len(expected)
        assert model.decoding.compute_confidence([hypothesis])[0].word_confidence == expected, parts


def test_each_word_gets_the_confidence_of_its_own_tokens():
    check_each(score_words, ['rnnt', 'ctc', 'rnnt_char', 'ctc_char'])
