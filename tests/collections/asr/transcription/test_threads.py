# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import logging as levels
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.collections.asr.fine_tuning.kit import assert_same, check_each, flags
from tests.collections.asr.transcription.kit import enhancer, files_of, talkative, texts

pytestmark = pytest.mark.integration


def overlap(first, second, parts):
    """Starts the second call inside the first one's forward, and lets the first end inside the second's, if it can."""
    second_is_inside, first_is_over, main, started = threading.Event(), threading.Event(), threading.get_ident(), []
    with ThreadPoolExecutor(1) as pool:

        def pause(*_):
            if threading.get_ident() != main:
                second_is_inside.set()
                first_is_over.wait(2)
            elif not started:
                started.append(pool.submit(second))
                second_is_inside.wait(0.4)

        hooks = [part.register_forward_pre_hook(pause) for part in parts]
        result = first()
        first_is_over.set()
        results = [result, started[0].result()]
    for hook in hooks:
        hook.remove()
    return results


def infer(model, kind, path, **options):
    import soundfile

    if kind == 'sortformer':
        return model.diarize([path], include_tensor_outputs=True, verbose=False)[1][0].tolist()
    if kind == 'label':
        return model.get_embedding(path).tolist()
    if kind == 'enhancer':
        return soundfile.read(model.process([path], 'out', num_workers=0)[0])[0].tolist()
    (result,) = model.transcribe([path], verbose=False, **options)
    return result.text, float(result.score)


def share(kind, files):
    from nemo.collections.asr.modules import SpeakerDecoder
    from nemo.utils import logging

    model = enhancer() if kind == 'enhancer' else talkative(kind)
    if kind == 'label':
        model.decoder = SpeakerDecoder(feat_in=16, num_classes=7, emb_sizes=4)
        model._update_dataset_config('train', {'sample_rate': 8000})
    model.train()
    logging.set_verbosity(levels.ERROR)
    options = {'timestamps': True} if kind in ('ctc', 'tdt', 'hybrid', 'prompt', 'hybrid_prompt') else {}
    calls = [lambda: infer(model, kind, files[0]), lambda: infer(model, kind, files[1], **options)]
    expected, before = [call() for call in calls], flags(model)
    assert overlap(*calls, [model.encoder]) == expected, 'a thread got another result'
    assert_same(before, flags(model), 'the calls left a trace')
    assert logging.get_verbosity() == levels.ERROR


def test_threads_get_the_serial_results(corpus):
    check_each(share, ['ctc'], files_of(corpus.rows))


def test_so_they_do_from_the_siblings(corpus):
    kinds = ['tdt', 'hybrid', 'prompt', 'hybrid_prompt', 'canary', 'sortformer', 'label', 'enhancer']
    check_each(share, kinds, files_of(corpus.rows))


def use(how, files):
    from nemo.utils import logging

    model = talkative('ctc').train()
    expected = texts(model.transcribe(files, verbose=False))
    logging.set_verbosity(levels.ERROR)
    if how == 'two models':
        models = [model, talkative('ctc')]
        calls = [lambda one=one: texts(one.transcribe(files, verbose=False)) for one in models]
        assert overlap(*calls, [one.encoder for one in models]) == [expected, expected]
    else:
        batches = model.transcribe_generator(files, None)
        first = next(batches)
        with ThreadPoolExecutor(1) as pool:  # which may go on with the generator
            assert texts(first + pool.submit(list, batches).result(60)[0]) == expected
    assert logging.get_verbosity() == levels.ERROR and model.training


def test_two_models_and_a_suspended_generator(corpus):
    check_each(use, ['two models', 'generator'], files_of(corpus.rows))
