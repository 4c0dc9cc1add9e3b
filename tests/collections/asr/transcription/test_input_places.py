# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import json
import pickle
import shutil
from pathlib import Path

import pytest
import soundfile

from tests.collections.asr.fine_tuning.kit import check_each
from tests.collections.asr.transcription.kit import CANARY_PROMPT, cut_short, files_of, logged, talkative, texts

pytestmark = pytest.mark.integration


def given(kind, files):
    """A prompt model gets them as rows, which say how to prompt it."""
    if 'prompt' not in kind:
        return files
    row = {'duration': 100000, 'text': '', 'lang': 'en', 'prompt_mode': 'langID'}
    Path('rows.json').write_text(''.join(json.dumps(row | {'audio_filepath': path}) + '\n' for path in files))
    return 'rows.json'


def keep_places(kind, files):
    model, bad = talkative(kind), cut_short(files[0])
    expected = texts(model.transcribe(given(kind, files[:3]), batch_size=1, verbose=False))
    with logged() as messages:
        inputs = given(kind, [bad, files[0], files[1], bad, files[2], bad])
        results = model.transcribe(inputs, batch_size=2, verbose=False)
    assert texts(results) == ['', expected[0], expected[1], '', expected[2], ''], 'results left their places'
    assert [bad in (result.error or '') for result in results] == [True, False, False, True, False, True]
    assert sum(bad in message and 'was not read' in message for message in messages) == 3
    assert pickle.loads(pickle.dumps(results))[0].error == results[0].error
    with pytest.raises(Exception, match=bad):
        model.transcribe(given(kind, [files[0], bad]), on_bad_sample='error', verbose=False)


def test_damaged_file_keeps_its_place(corpus):
    check_each(keep_places, ['ctc', 'tdt', 'hybrid', 'prompt', 'hybrid_prompt', 'canary'], files_of(corpus.rows))


def raise_or_skip(case, files):
    kind, workers = case
    model, options = talkative(kind), {'batch_size': 2, 'num_workers': workers, 'verbose': False}
    Path('text.wav').write_text('no audio')
    bad = [cut_short(files[0]), str(Path('text.wav').resolve()), str(Path('missing.wav').resolve())]
    for path in [] if workers else bad:  # after a worker's error, torch takes 5 s to clean up
        with pytest.raises(Exception, match=path):
            model.transcribe([path], **options)
    expected = texts(model.transcribe(files[:1], **options))
    results = model.transcribe([bad[0], *bad, files[0], *bad], on_bad_sample='skip', **options)
    assert texts(results) == [''] * 4 + expected + [''] * 3
    assert all(path in result.error for path, result in zip(bad, results[-3:], strict=True))
    assert {isinstance(result, str) for result in results} == {kind == 'transformer'}
    assert texts(model.transcribe(bad, on_bad_sample='skip', **options)) == [''] * 3
    with pytest.raises(ValueError, match='on_bad_sample'):
        model.transcribe(files, on_bad_sample='ignore')


def test_error_names_the_file_and_skip_overrides_it(corpus):
    check_each(raise_or_skip, [('ctc', 0), ('ctc', 1), ('ctc_char', 0), ('transformer', 1)], files_of(corpus.rows))


def write_out(form, corpus):
    from omegaconf import OmegaConf

    from nemo.collections.asr.parts.utils.transcribe_utils import write_transcription

    beam = {'beam_size': 2, 'return_best_hypothesis': form != 'n_best'}
    model = talkative('rnnt', decoding={'strategy': 'alsd', 'beam': beam} if form == 'n_best' else {})
    rows = [dict(row) for row in corpus.rows[:5]]
    rows[0]['audio_filepath'], rows[2]['_skipme'] = cut_short(rows[0]['audio_filepath']), True
    manifest = corpus.manifest(rows)
    results = model.transcribe(manifest, timestamps=form == 'timestamps', verbose=False)
    config = {'append_pred': False, 'audio_dir': None, 'dataset_manifest': manifest, 'output_filename': 'out.json'}
    config = OmegaConf.create(config | {'decoding': {'beam': beam}})
    write_transcription(results, config, 'model', timestamps=form == 'timestamps')
    written = [json.loads(line) for line in Path('out.json').read_text().splitlines()]
    assert [bool(row['pred_text']) for row in written] == [False, True, False, True, True]
    assert all(('word' if form == 'timestamps' else 'beams') in row for row in written)


def test_empty_results_have_the_form_of_the_others(corpus):
    check_each(write_out, ['timestamps', 'n_best'], corpus)


def chunk(form, files):
    model = talkative('canary')
    object.__setattr__(model, 'timestamps_asr_model', talkative('ctc'))  # which turns chunking on
    if form == 'arrays':
        inputs = [soundfile.read(path, dtype='float32')[0] for path in files[:3]]
    else:
        for folder in 'ab':
            Path(folder).mkdir()
        bad = cut_short(files[0])
        inputs = [shutil.copy(files[0], 'a/same.wav'), shutil.copy(files[1], 'b/same.wav'), bad, bad]
    results = model.transcribe(inputs, batch_size=1, on_bad_sample='skip', verbose=False, **CANARY_PROMPT)
    assert [result.error is None for result in results] == [True, True, *([True] if form == 'arrays' else [False] * 2)]


def test_chunking_does_not_merge_inputs(corpus):
    check_each(chunk, ['arrays', 'files of one name'], files_of(corpus.rows))


def subclass_with(hook, corpus):
    from nemo.collections.asr.models import EncDecCTCModelBPE

    files, other = files_of(corpus.rows), corpus.lhotse(2)

    class Users(EncDecCTCModelBPE):
        def _setup_transcribe_dataloader(self, config):
            if hook == 'own manifest':
                return self._setup_dataloader_from_config(other)
            if hook == 'own format':
                Path(config['temp_dir'], 'manifest.json').write_text(json.dumps(files, indent=1))
                return self._setup_dataloader_from_config(other)
            if hook == 'shuffled':
                return self._setup_dataloader_from_config(
                    other | {'manifest_filepath': f"{config['temp_dir']}/manifest.json", 'shuffle': True}
                )
            return super()._setup_transcribe_dataloader(config)

        def _transcribe_output_processing(self, outputs, trcfg):
            found = texts(super()._transcribe_output_processing(outputs, trcfg))
            return {'dict': {'text': found}, 'tuple': (found, list(found))}.get(hook, found)

    model = talkative('ctc')
    expected = texts(model.transcribe(files, verbose=False))
    model.__class__ = Users
    if hook in ('dict', 'tuple'):
        results = model.transcribe([files[0], cut_short(files[0]), files[1]], verbose=False)
        assert results['text' if hook == 'dict' else 1] == [expected[0], '', expected[1]]
    else:
        results = model.transcribe(files, verbose=False)
        assert sorted(results) == sorted(expected[:2] if hook.startswith('own') else expected)


def test_subclasses_keep_their_loaders_and_result_types(corpus):
    check_each(subclass_with, ['own manifest', 'own format', 'shuffled', 'dict', 'tuple'], corpus)
