# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import shutil
from pathlib import Path

import pytest

from tests.collections.asr.fine_tuning.kit import build, check_each, letter_tokenizer, same_weights
from tests.collections.asr.tiny_models import build_trainer

pytestmark = pytest.mark.integration


def checkpoint_of(model, folder):
    trainer = build_trainer()
    trainer.strategy.connect(model)
    trainer.save_checkpoint(f'{folder}/tuned.ckpt')
    return f'{folder}/tuned.ckpt'


def restored(kind):
    """A model as its user has it: without the folders of its publisher's tokenizers."""
    model = build(kind)
    model.save_to(f'{kind}.nemo')
    for folder in {Path(item.path).parent for item in model.artifacts.values()}:
        shutil.rmtree(folder)
    return type(model).restore_from(f'{kind}.nemo')


def assert_loads(model, checkpoint, **source):
    loaded = type(model).load_from_checkpoint(checkpoint, **source)
    loaded.save_to('again.nemo')
    loaded.save_tokenizers('again')
    for other in loaded, type(model).restore_from('again.nemo'):
        assert same_weights(other, model)
        assert other.tokenizer.vocab == model.tokenizer.vocab


def load_beside_a_nemo_file(kind):
    model = restored(kind)
    checkpoint = checkpoint_of(model, kind)
    Path(kind, 'broken.nemo').write_text('not an archive')
    build('ctc', tokenizer={'dir': letter_tokenizer('other')}).save_to(f'{kind}/other.nemo')
    model.save_to(f'{kind}/tuned.nemo')
    assert_loads(model, checkpoint)


def test_fine_tuned_checkpoint_loads():
    check_each(load_beside_a_nemo_file, ['ctc'])


def load_from_elsewhere(kind):
    model = restored(kind)
    checkpoint = checkpoint_of(model, kind)
    with pytest.raises(FileNotFoundError, match=r'tuned\.ckpt needs .*_tokenizer\.model.*artifacts_from=PATH'):
        type(model).load_from_checkpoint(checkpoint)
    assert_loads(model, checkpoint, artifacts_from=f'{kind}.nemo')
    model.save_tokenizers(f'{kind}-tokenizer')
    assert_loads(model, checkpoint, artifacts_from=f'{kind}-tokenizer')


def test_error_says_how_to_supply_the_tokenizer():
    check_each(load_from_elsewhere, ['hybrid_eou', 'canary'])


def load_after_a_move(kind):
    model = build(kind, tokenizer={'dir': letter_tokenizer('first')})
    checkpoint = checkpoint_of(model, kind)
    assert_loads(model, checkpoint)
    build(kind, tokenizer={'dir': letter_tokenizer('other')}).save_to('unrelated.nemo')
    shutil.move('first', 'second')
    for source, message in (None, 'first/tokenizer.model'), ('unrelated.nemo', 'unrelated'), ('absent', 'absent'):
        with pytest.raises(FileNotFoundError, match=message):
            type(model).load_from_checkpoint(checkpoint, artifacts_from=source)
    assert_loads(model, checkpoint, artifacts_from='second')


def test_moved_tokenizer_folder_can_be_supplied():
    check_each(load_after_a_move, ['ctc'])


def load_after_a_new_vocabulary(kind):
    model = restored(kind)
    model.change_vocabulary(letter_tokenizer('new'), 'bpe')
    checkpoint = checkpoint_of(model, kind)
    model.save_to(f'{kind}/tuned.nemo')
    shutil.rmtree('new')
    assert_loads(model, checkpoint)
    with pytest.raises(FileNotFoundError, match=r'new/tokenizer\.model'):
        type(model).load_from_checkpoint(checkpoint, artifacts_from=f'{kind}.nemo')


def test_new_vocabulary_is_taken_from_the_runs_own_file():
    check_each(load_after_a_new_vocabulary, ['ctc'])
