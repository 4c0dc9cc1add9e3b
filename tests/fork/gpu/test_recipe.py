"""A hybrid TDT-CTC recipe with the usual GPU settings, from its first step to transcribing, over two jobs."""

import json
import os
import signal
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from tests.collections.asr import tone_corpus
from tests.core.checkpoints.jobs import hooks
from tests.fork.made_up import ROOT
from tests.multirank import run_ranks
from tests.multirank.devices import current_device, trainer_hardware

pytestmark = pytest.mark.system
SHARD_SHARES = 0.3, 0.6, 1  # where each ends. Rank 0 gets the first and the last, so rank 1 idles


def read_rows(manifest):
    return [json.loads(line) for line in manifest.read_text().splitlines()]


def write_shards(folder, rows):
    """The second row's audio is replaced with text."""
    (folder / 'corrupt.wav').write_text('<html>503</html>' * 99)
    rows = [rows[0], rows[1] | {'audio_filepath': str(folder / 'corrupt.wav')}, *rows[2:]]
    ends = [0, *(round(share * len(rows)) for share in SHARD_SHARES)]
    with (folder / 'tarred.json').open('w') as manifest:
        for shard in range(len(SHARD_SHARES)):
            with tarfile.open(folder / f'audio_{shard}.tar', 'w') as tar:
                for row in rows[ends[shard] : ends[shard + 1]]:
                    name = Path(row['audio_filepath']).name
                    tar.add(row['audio_filepath'], name)
                    print(json.dumps(row | {'audio_filepath': name, 'shard_id': shard}), file=manifest)


def recipe(folder, batch_size, steps):
    from omegaconf import OmegaConf

    examples = [OmegaConf.load(ROOT / f'examples/asr/conf/small_{name}.yaml') for name in ('transducer', 'tdt')]
    head = {'_target_': 'nemo.collections.asr.modules.ConvASRDecoder', 'feat_in': 48, 'num_classes': -1}
    data = {'use_lhotse': False, 'batch_size': batch_size}
    shards = {'is_tarred': True, 'tarred_audio_filepaths': f'{folder}/audio_{{0..{len(SHARD_SHARES) - 1}}}.tar'}
    trainer = {'precision': 'bf16-mixed', 'sync_batchnorm': True, 'accumulate_grad_batches': 2, 'max_steps': steps}
    changes = {
        'trainer': trainer_hardware() | trainer | {'use_distributed_sampler': True, 'enable_progress_bar': False},
        'exp_manager': {
            'explicit_log_dir': f'{folder}/run',
            'resume_if_exists': True,
            'resume_ignore_no_checkpoint': True,
            'seconds_to_sleep': 0,
        },
        'model': {
            'tokenizer': {'dir': f'{folder}/tokenizer'},
            'train_ds': data | shards | {'manifest_filepath': f'{folder}/tarred.json'},
            'validation_ds': data | {'manifest_filepath': f'{folder}/test.json'},
            'joint': {'fused_batch_size': batch_size // 2},
            'aux_ctc': {'ctc_loss_weight': 0.3, 'decoder': head | {'vocabulary': []}},
            'optim': {'sched': {'warmup_steps': steps // 10}},
        },
    }
    return OmegaConf.merge(*examples, changes)


def job(folder, batch_size, steps, preempt_at=None):
    """The first step, the last, and the WER of each validation."""
    from lightning.pytorch import Trainer, seed_everything

    from nemo.collections.asr.models import EncDecHybridRNNTCTCBPEModel
    from nemo.utils.exp_manager import exp_manager

    def step(trainer):
        taken.append(trainer.global_step)
        if trainer.global_step == preempt_at and taken.count(preempt_at) == 1:
            os.kill(os.getpid(), signal.SIGTERM)

    seed_everything(0)
    config, taken, rates = recipe(folder, batch_size, steps), [], []
    watcher = hooks(on_train_batch_start=step, on_validation_end=lambda t: rates.append(t.callback_metrics['val_wer']))
    trainer = Trainer(**config.trainer, callbacks=[watcher])
    exp_manager(trainer, config.exp_manager)
    try:
        trainer.fit(EncDecHybridRNNTCTCBPEModel(config.model, trainer))
    except SystemExit as stop:
        assert stop.code == 0
    return taken[0], trainer.global_step, list(map(float, rates))


def transcribe(path, files):
    from nemo.collections.asr.models import ASRModel

    model = ASRModel.restore_from(str(path))
    assert model.device.type == current_device().type
    return [hypothesis.text for hypothesis in model.transcribe(files, batch_size=32, verbose=False)]


def run_to_the_end(folder, batch_size, steps, preempt_at):
    """The WER of each validation, and the share of held-out recordings that are transcribed wrongly."""
    write_shards(folder, read_rows(folder / 'train.json'))
    first, other_rank = run_ranks(2, job, folder, batch_size, steps, preempt_at, timeout=3000)
    assert first == other_rank and first[:2] == (0, preempt_at) and first[2]
    second, other_rank = run_ranks(2, job, folder, batch_size, steps, timeout=3000)
    assert second == other_rank and second[:2] == (preempt_at, steps) and second[2]
    skipped = [row for row in read_rows(folder / 'run/bad_samples.jsonl') if row['action'] == 'skipped']
    assert [Path(row['audio_filepath']).name for row in skipped] == ['corrupt.wav']

    rows, [saved] = read_rows(folder / 'test.json'), folder.glob('run/checkpoints/*.nemo')
    [texts] = run_ranks(1, transcribe, saved, [row['audio_filepath'] for row in rows])
    wrong = sum(text != row['text'] for text, row in zip(texts, rows, strict=True)) / len(rows)
    print(f'validation WER: {first[2]}, then {second[2]}; transcribed wrongly: {wrong:.2%}')
    return first[2] + second[2], wrong


def test_recipe_is_preempted_resumes_and_transcribes(tmp_path):
    tone_corpus.write_tokenizer(tmp_path / 'tokenizer')
    for name, count in ('train', 16), ('test', 5):
        tone_corpus.write_manifest(tmp_path / f'{name}.json', tone_corpus.random_texts(count, count, max_words=1))
    rates, _ = run_to_the_end(tmp_path, batch_size=4, steps=4, preempt_at=2)
    assert len(rates) == 2


@pytest.mark.skipif('FSDD_DIR' not in os.environ, reason="set FSDD_DIR to the Free Spoken Digit Dataset's folder")
def test_recipe_learns_real_digits(tmp_path):
    prepare = [sys.executable, ROOT / 'examples/asr/prepare_fsdd.py', os.environ['FSDD_DIR'], tmp_path]
    subprocess.run(prepare, check=True)
    rates, wrong = run_to_the_end(tmp_path, batch_size=32, steps=300, preempt_at=140)
    assert rates[-1] < 0.15 < rates[0]
    assert wrong == pytest.approx(rates[-1], abs=0.03)
