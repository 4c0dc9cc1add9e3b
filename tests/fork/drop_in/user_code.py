"""Callbacks, subclasses and scripts as people write them for stock. Lightning and NeMo are imported only in ranks."""

from collections.abc import Callable
from dataclasses import dataclass

LOADERS = ('plain', 'tarred', 'bucketed', 'lhotse', 'lhotse-tarred')


@dataclass(frozen=True)
class UserCode:
    """
    Args:
        callback: Makes a callback.
        subclass: Maps a model class to the user's.
        before_fit: Gets the model and a recording.
        edit_row: Maps a plain manifest's row and its number to the row that the user's data has.
        loaders: Those that the code is written for.
        changes_weights: Whether it meets a result that the fork corrects, so that weights can't be compared.
    """

    callback: Callable | None = None
    subclass: Callable | None = None
    before_fit: Callable | None = None
    edit_row: Callable | None = None
    loaders: tuple = LOADERS
    changes_weights: bool = False


def gradient_monitor():
    import torch
    from lightning.pytorch import Callback

    class GradientMonitor(Callback):
        def on_train_batch_start(self, trainer, model, batch, batch_idx):
            model.log('samples', batch[1].sum().float(), sync_dist=True, reduce_fx='sum')

        def on_before_optimizer_step(self, trainer, model, optimizer):
            norms = [weight.grad.float().norm() for weight in model.parameters() if weight.grad is not None]
            model.log('gradient_norm', torch.stack(norms).norm(), sync_dist=True)

        def on_validation_batch_end(self, trainer, model, outputs, batch, batch_idx, dataloader_idx=0):
            model.log('val_longest', batch[1].max().float(), sync_dist=True, reduce_fx='max', batch_size=1)

    return GradientMonitor()


def gradual_unfreezing():
    from lightning.pytorch import Callback

    class GradualUnfreezing(Callback):
        def on_train_epoch_start(self, trainer, model):
            model.encoder.train(trainer.current_epoch > 0)

    return GradualUnfreezing()


def sample_transcriber():
    import numpy as np
    from lightning.pytorch import Callback

    class SampleTranscriber(Callback):
        def on_train_epoch_end(self, trainer, model):
            model.eval()  # and no train() afterwards
            model.transcribe([np.zeros(4000, 'float32')], verbose=False)

    return SampleTranscriber()


def prediction_gatherer():
    import torch
    from lightning.pytorch import Callback

    class PredictionGatherer(Callback):
        def on_validation_epoch_start(self, trainer, model):
            self.lengths = []

        def on_validation_batch_end(self, trainer, model, outputs, batch, batch_idx, dataloader_idx=0):
            self.lengths.append(batch[1])
            self.folder = trainer.log_dir  # a broadcast
            model.all_gather(batch[1].sum())

        def on_validation_epoch_end(self, trainer, model):
            model.all_gather(torch.cat(self.lengths))

    return PredictionGatherer()


def tester():
    import copy

    from lightning.pytorch import Callback

    class Tester(Callback):
        def on_train_epoch_end(self, trainer, model):
            if trainer.current_epoch == 0:
                state, hook, wrapped = copy.copy(trainer.state), model._current_fx_name, trainer.strategy.model
                trainer.strategy.teardown = lambda: None  # which would take the fit's model off its GPU
                trainer.test(model, model.val_dataloader(), verbose=False)
                del trainer.strategy.teardown
                trainer.state, model._current_fx_name, trainer.strategy.model = state, hook, wrapped

    return Tester()


def with_own_setup_and_total(base):
    class Totalling(base):
        def setup(self, stage=None):
            self.words = 0

        def validation_pass(self, batch, *args):
            scores = super().validation_pass(batch, *args)
            self.words += self.all_gather(batch[3]).sum() + self.wer.compute()[2]
            self.wer.reset()
            return scores

    return Totalling


def with_a_penalty_and_a_metric(base):
    import torch

    class Regularised(base):
        def training_step(self, batch, batch_idx):
            output = super().training_step(batch, batch_idx)
            output['loss'] = output['loss'] + 1e-3 * sum(one.square().sum() for one in self.encoder.parameters())
            return output

        def validation_pass(self, batch, *args):
            return super().validation_pass(batch, *args) | {'tokens': batch[3].sum()}

        def multi_validation_epoch_end(self, outputs, dataloader_idx=0):
            result = super().multi_validation_epoch_end(outputs, dataloader_idx)
            result['log']['val_tokens'] = torch.stack([one['tokens'] for one in outputs]).sum().float()
            return result

    return Regularised


def with_own_dataset(dataset_subclass):
    """A model whose loaders hold a subclass of NeMo's plain data set."""

    def subclass(base):
        from torch.utils.data import DataLoader

        from nemo.collections.asr.data.audio_to_text import AudioToBPEDataset

        class OwnData(base):
            def _setup_dataloader_from_config(self, config):
                own = dataset_subclass(AudioToBPEDataset)(config.manifest_filepath, self.tokenizer, config.sample_rate)
                return DataLoader(own, config.batch_size, config.shuffle, collate_fn=own.collate_fn)

        return OwnData

    return subclass


def at_half_volume(base):
    class Quieter(base):
        def __getitem__(self, index):
            audio, *rest = super().__getitem__(index)
            return audio / 2, *rest

    return Quieter


def from_a_store(base):
    import soundfile
    import torch

    class Store:
        def process(self, key, **_):
            return torch.from_numpy(soundfile.read(key.removeprefix('store:'), dtype='float32')[0])

    class Stored(base):
        def __init__(self, *args):
            super().__init__(*args)
            self.featurizer = Store()

    return Stored


def as_a_key(row, _):
    return row | {'audio_filepath': f'store:{row["audio_filepath"]}', 'duration': 0}


def with_a_short_clip(row, number):
    return row | {'duration': 0.005} if number == 1 else row


def transcribe_first(model, file):
    model.eval()
    model.transcribe([file], verbose=False)


def freeze_the_front(model, file):
    model.encoder.requires_grad_(False)
    next(reversed(list(model.encoder.parameters()))).requires_grad_(True)


USER_CODE = {
    'none': UserCode(),
    'callback that logs': UserCode(callback=gradient_monitor),
    'callback that sets modes': UserCode(callback=gradual_unfreezing),
    'callback that transcribes': UserCode(callback=sample_transcriber, changes_weights=True),
    'model subclass': UserCode(subclass=with_a_penalty_and_a_metric),
    'data set subclass': UserCode(subclass=with_own_dataset(at_half_volume), loaders=('plain',)),
    'script that transcribes first': UserCode(before_fit=transcribe_first, changes_weights=True),
    'script that freezes': UserCode(before_fit=freeze_the_front),
    'callback that gathers': UserCode(callback=prediction_gatherer),
    'callback that tests': UserCode(callback=tester),
    'subclass with its own setup': UserCode(subclass=with_own_setup_and_total),
    'featurizer': UserCode(subclass=with_own_dataset(from_a_store), edit_row=as_a_key, loaders=('plain',)),
    'data set subclass and a short clip': UserCode(
        subclass=with_own_dataset(at_half_volume), edit_row=with_a_short_clip, loaders=('plain',), changes_weights=True
    ),
}
