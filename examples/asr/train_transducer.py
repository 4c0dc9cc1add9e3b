"""Trains or fine-tunes a transducer. It uses only stock NeMo's API, so the same command runs on stock and on the fork.

python examples/asr/train_transducer.py \
    model.tokenizer.dir=data/digits/tokenizer \
    model.train_ds.manifest_filepath=data/digits/train.json \
    model.validation_ds.manifest_filepath=data/digits/test.json \
    trainer.devices=2

Add trainer.accelerator=gpu for GPUs, +init_from_nemo_model=model.nemo to start from its weights, and
model.test_ds.manifest_filepath=... to test after training.
"""

from lightning.pytorch import Trainer
from omegaconf import DictConfig

from nemo.collections.asr.models import EncDecRNNTBPEModel
from nemo.core.config import hydra_runner
from nemo.utils.exp_manager import exp_manager


@hydra_runner(config_path="conf", config_name="small_transducer")
def train(config: DictConfig) -> None:
    trainer = Trainer(**config.trainer)
    exp_manager(trainer, config.exp_manager)
    model = EncDecRNNTBPEModel(config.model, trainer)
    model.maybe_init_from_pretrained_checkpoint(config)
    trainer.fit(model)
    if config.model.test_ds.manifest_filepath:
        trainer.test(model)


if __name__ == "__main__":
    train()
