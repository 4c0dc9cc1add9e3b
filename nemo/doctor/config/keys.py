# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Finds a data set's keys that its loader doesn't read. The job runs without them, so they are notes."""

from collections.abc import Iterator
from dataclasses import fields
from difflib import get_close_matches
from typing import Any

from nemo.collections.common.data.lhotse.dataloader import LhotseDataLoadingConfig
from nemo.collections.common.data.worker_settings import WORKER_KEYS
from nemo.doctor.report import NOTE, Finding

__all__ = ['CLASSIC', 'LHOTSE', 'unread_keys']


# Only Lhotse has a schema. A test holds these lists against the code that builds ASR's loaders.
_OF_MODELS = """
    use_lhotse defer_setup name ds_item val_dl_idx test_dl_idx labels use_start_end_token inference_mode
    prompt_dictionary num_prompts prompt_field prompt_mode_field default_prompt_mode unified_auto_ratio
    subsampling_factor window_stride initialize_prompt_feature enable_chunking check_tokenizer random_padding
    augmentor ignore_eob_label window_size batch_augmentor noise_manifest num_spks session_len_sec soft_label_thres
    soft_targets num_speakers num_sample_per_mel_frame num_mel_frame_per_asr_frame evaluate_in_lockstep
"""
_OF_CLASSIC_LOADERS = """
    manifest_filepath sample_rate batch_size shuffle drop_last num_workers pin_memory min_duration max_duration
    max_utts int_values trim_silence return_sample_id channel_selector blank_index unk_index parser
    normalize_transcripts on_bad_sample max_bad_fraction max_batch_mib is_tarred tarred_audio_filepaths shuffle_n
    tarred_shard_strategy shard_manifests bucketing_strategy bucketing_batch_size bucketing_weights is_concat
    concat_sampling_technique concat_sampling_probabilities concat_sampling_scale concat_sampling_seed
    concat_sampling_temperature concat_shuffle is_code_switched code_switched use_semi_sorted_batching
    randomization_factor semi_sort_sampler_seed use_dali tarred_audio_index_filepaths hf_data_cfg streaming audio_key
    text_key sample_rate_key id_key normalize_text symbols_to_keep shuffle_seed normalize_db ref_channel bos_id eos_id
    pad_id trust_remote_code cal_labels_occurrence delimiter is_regression_task normalize_audio normalize_audio_db
    shift_length_in_sec window_length_in_sec vad_stream is_audio_pair io_retry_seconds
"""
CLASSIC = frozenset([*_OF_MODELS.split(), *_OF_CLASSIC_LOADERS.split(), *WORKER_KEYS])
LHOTSE = frozenset([*_OF_MODELS.split(), *(field.name for field in fields(LhotseDataLoadingConfig))])
_NEAREST_IN_LHOTSE = {
    'is_tarred': 'tarred_audio_filepaths',
    'shuffle_n': 'shuffle_buffer_size',
    'bucketing_strategy': 'use_bucketing',
    'bucketing_batch_size': 'bucket_batch_size',
    'use_semi_sorted_batching': 'use_bucketing',
    'is_concat': 'input_cfg',
}


def unread_keys(name: str, config: dict[str, Any], recipe_text: str) -> Iterator[Finding]:
    """``config`` is unresolved. A key that the recipe's text interpolates elsewhere is read there."""
    if isinstance(items := config.get('ds_item'), list):
        for index, item in enumerate(items):
            yield from unread_keys(f'{name}.ds_item.{index}', item, recipe_text) if isinstance(item, dict) else ()
        return
    is_lhotse = bool(config.get('use_lhotse'))
    read = LHOTSE if is_lhotse else CLASSIC
    for key, value in config.items():
        if is_lhotse and config.get('multi_config') and isinstance(value, dict) and key not in read:
            yield from unread_keys(f'{name}.{key}', value | {'use_lhotse': True}, recipe_text)
        elif key not in read and f'.{key}}}' not in recipe_text:
            yield _unread(f'{name}.{key}', str(key), is_lhotse)
    if not is_lhotse and config.get('tarred_audio_filepaths') and not config.get('is_tarred'):
        yield Finding(f'{name}.tarred_audio_filepaths', "it is read only with is_tarred", "Set is_tarred=true.")


def _unread(where: str, key: str, is_lhotse: bool) -> Finding:
    if key in CLASSIC | LHOTSE:
        nearest = _NEAREST_IN_LHOTSE.get(key) if is_lhotse else None
        cause = "Lhotse's loader doesn't read it" if is_lhotse else "only Lhotse's loader reads it"
        fix = "Remove it." if is_lhotse else "Remove it, or set use_lhotse=true."
    else:
        nearest = next(iter(get_close_matches(key, sorted(LHOTSE if is_lhotse else CLASSIC), 1)), None)
        cause, fix = "nothing in NeMo's ASR loaders reads it", "Remove it, unless your own code reads it."
    fix = f"The nearest key that is read is {nearest}. Use that, or remove this one." if nearest else fix
    return Finding(where, cause, fix, NOTE, {'nearest': nearest})
