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
        loaders: Those that the code is written for.
        changes_weights: Whether it meets a result that the fork corrects, so that weights can't be compared.
    """

    callback: Callable | None = None
    subclass: Callable | None = None
    before_fit: Callable | None = None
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
}
