# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import os

import pytest

from tests.collections.asr.ranks.models import build
from tests.collections.asr.ranks.runs import run_trainer
from tests.multirank import run_ranks

pytestmark = pytest.mark.integration


def fit_then_resume(data):
    import torch
    from lightning.pytorch.callbacks import ModelCheckpoint

    batches = list(build('ctc', train_ds=data).train_dataloader())

    class Stream(torch.utils.data.IterableDataset):
        def __init__(self):
            self.state = {'position': 0}

        def __len__(self):
            return len(batches)

        def __iter__(self):
            while self.state['position'] < len(batches):
                self.state['position'] += 1
                yield batches[self.state['position'] - 1]

    class Resumable(torch.utils.data.DataLoader):
        def state_dict(self):
            return self.dataset.state

        def load_state_dict(self, state):
            self.dataset.state = state

    def fit(path):
        saver = ModelCheckpoint('saved', '{step}', save_top_k=-1, every_n_train_steps=2)
        arguments = {'train_dataloaders': Resumable(Stream(), batch_size=None), 'ckpt_path': path}
        settings = {'enable_checkpointing': True, 'limit_val_batches': 0}
        return [
            batch
            for epoch in run_trainer('ctc', 'fit', settings, [saver], lambda _: arguments).epochs
            for batch in epoch
        ]

    os.environ['TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD'] = '1'
    return fit(None), fit('saved/step=2.ckpt')


def test_resumed_loader_goes_on_with_the_next_batch(corpus):
    [(straight, resumed)] = run_ranks(1, fit_then_resume, corpus.plain(10, 2))
    assert resumed == straight[2:] and len(resumed) == 3


def fit_on_a_loader_with_awkward_state(data, fault, checkpointing):
    """The number of steps, and the loader's state in each checkpoint."""
    import torch
    from lightning.pytorch.callbacks import ModelCheckpoint
    from lightning.pytorch.plugins.io import TorchCheckpointIO

    batches, saved = list(build('ctc', train_ds=data).train_dataloader()), []

    class Stream(torch.utils.data.IterableDataset):
        finished = False

        def __iter__(self):
            self.finished = False
            yield from batches
            self.finished = True

    class Awkward(torch.utils.data.DataLoader):
        def state_dict(self):
            if fault == 'raises' and not self.dataset.finished:
                raise RuntimeError('the state is known only between epochs')
            return {'finished': self.dataset.finished} | ({'reopen': lambda: None} if fault == 'unpicklable' else {})

        def load_state_dict(self, state):
            pass

    class InMemory(TorchCheckpointIO):
        def save_checkpoint(self, checkpoint, *_, **__):
            saved.extend(
                state['finished'] for state in checkpoint['loops']['fit_loop']['state_dict']['combined_loader']
            )

    settings = {'enable_checkpointing': checkpointing, 'limit_val_batches': 0, 'plugins': [InMemory()]}
    savers = [ModelCheckpoint('awkward', every_n_train_steps=len(batches))] if checkpointing else []
    arguments = {'train_dataloaders': Awkward(Stream(), batch_size=None)}
    return run_trainer('ctc', 'fit', settings, savers, lambda _: arguments).steps, saved


@pytest.mark.parametrize('checkpointing', [False, True], ids=['no-checkpoints', 'saved-at-the-last-step'])
@pytest.mark.parametrize('fault', ['raises', 'unpicklable'])
def test_state_that_cannot_be_taken_in_mid_epoch_does_not_stop_training(corpus, fault, checkpointing):
    [result] = run_ranks(1, fit_on_a_loader_with_awkward_state, corpus.plain(10, 2), fault, checkpointing)
    assert result == (5, [True] * checkpointing)
