# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Loads a plain or tarred data set with training's code, and counts what each rank will get."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
from omegaconf import DictConfig
from torch.utils.data import DistributedSampler

from nemo.collections.asr.data.audio_to_text_dataset import get_audio_to_text_char_dataset_from_config
from nemo.collections.asr.parts.utils.asr_batching import SemiSortBatchSampler
from nemo.collections.common.data.shard_shares import ShardShare, shard_lists
from nemo.collections.common.data.worker_settings import loader_from_config
from nemo.collections.common.manifest.entries import durations_of
from nemo.doctor.config.plan import Plan, batches_of, dealt, missing_shards
from nemo.doctor.report import FAULT, NOTE, Finding
from nemo.doctor.shard_names import expanded, number_in

__all__ = ['classic_plan']


_MOST_IDLE = 0.1
# No model is built, and batches don't depend on the tokens.
_WITHOUT_MODEL: Any = {'labels': ['a'], 'parser': 'base', 'normalize_transcripts': False}


def classic_plan(name: str, config: DictConfig, world_size: int) -> Plan:
    """Raises whatever building the loader would."""
    if config.get('use_dali') or 'hf_data_cfg' in config:
        return Plan(name, 'other', remark="DALI and Hugging Face data sets are not projected.")
    own = DictConfig({'shuffle': False, **config, **_WITHOUT_MODEL, 'shard_manifests': False})
    if config.get('is_tarred') and config.get('shard_manifests'):  # without ranks, the data set expands no pattern
        own.manifest_filepath = _all_manifests(config.manifest_filepath)
    dataset = get_audio_to_text_char_dataset_from_config(own, 0, 0, 1)
    if dataset is None:
        raise ValueError("NeMo builds no loader from it")
    loader_from_config(own, dataset=dataset, batch_size=own.batch_size, num_workers=own.get('num_workers', 0))

    parts = list(_parts(dataset, own.batch_size))
    plan = Plan(name, 'tarred' if config.get('is_tarred') else 'plain', 0)
    entries = [part.manifest_processor.collection.data for part in dict.fromkeys(part for part, _ in parts)]
    plan.utterances = plan.held_rows = sum(map(len, entries))
    plan.held_bytes = sum(one._stored.snapshot.size for one in entries if hasattr(one, '_stored'))
    plan.batch_seconds = max(size * _longest(part) for part, size in parts)
    if not plan.utterances:
        plan.findings.append(Finding(name, "it has no utterance", "Check the manifest and the duration limits."))
    elif config.get('is_concat') or config.get('is_code_switched'):
        plan.remark = "It draws from its sets at random, so its batches are not counted."
    elif config.get('is_tarred'):
        _deal_shards(plan, parts, own, world_size)
        plan.is_estimate |= not plan.is_training and bool(config.get('shard_manifests'))  # each rank batches its own
    else:
        plan.batches = _plain_batches(plan, dataset, own, world_size)
    plan.findings += missing_shards(name, [url for shards in shard_lists(dataset) for url in shards.all_shards])
    return plan


def _all_manifests(paths: Any) -> Any:
    if isinstance(paths, str):
        return [expanded(paths)]
    is_nested = not isinstance(paths[0], str)
    return [[path for one in group for path in expanded(one)] for group in (paths if is_nested else [paths])]


def _parts(dataset: Any, batch_size: int) -> Iterator[tuple[Any, int]]:
    """Each set of a chain, with the size of its batches."""
    if hasattr(dataset, 'wrapped_dataset'):
        yield dataset.wrapped_dataset, dataset.bucketing_batch_size
    elif hasattr(dataset, 'datasets'):
        for part in dataset.datasets.values() if isinstance(dataset.datasets, dict) else dataset.datasets:
            yield from _parts(part, batch_size)
    else:
        yield dataset, batch_size


def _longest(part: Any) -> float:
    durations = np.asarray(durations_of(part.manifest_processor.collection.data), float)
    return float(np.fmax.reduce(durations, initial=0))


def _plain_batches(plan: Plan, dataset: Any, config: DictConfig, world_size: int) -> list[int]:
    size, drop_last = config.batch_size, config.get('drop_last', False)
    if not plan.is_training:
        return dealt(batches_of(len(dataset), size, drop_last), world_size)
    if config.get('use_semi_sorted_batching'):
        durations = durations_of(dataset.manifest_processor.collection.data)
        return [len(SemiSortBatchSampler(0, world_size, durations, size, drop_last=drop_last))] * world_size
    return [batches_of(len(DistributedSampler(dataset, world_size, 0)), size, drop_last)] * world_size


def _deal_shards(plan: Plan, parts: list[tuple[Any, int]], config: DictConfig, world_size: int) -> None:
    is_split = config.get('tarred_shard_strategy', 'scatter') == 'scatter'
    sets = [(_rows_by_shard(plan, part), size) for part, size in parts]
    if not plan.is_training:
        plan.shards = [sum(len(rows) for rows, _ in sets)] * world_size
        plan.batches = dealt(_batches([(list(rows.values()), size) for rows, size in sets], 1, config), world_size)
        return
    plan.shards, plan.batches = [], []
    workers = max(1, config.get('num_workers', 0))
    for rank in range(world_size):
        shares = [
            ([rows[url] for url in (ShardShare(list(rows), rank, world_size) if is_split else rows)], size)
            for rows, size in sets
        ]
        plan.shards.append(sum(len(share) for share, _ in shares))
        plan.batches.append(_batches(shares, workers, config))
    if not is_split and world_size > 1:
        plan.batches = [
            min(plan.batches[0], -(-(plan.utterances or 0) // (world_size * config.batch_size)))
        ] * world_size
        plan.is_estimate, plan.remark = True, "Every rank has all shards, and reads a part of them."
    fewest_shards = min(len(rows) for rows, _ in sets) // (world_size if is_split else 1)
    plan.findings += _imbalance(plan, workers, world_size, fewest_shards)


def _batches(shares: list[tuple[list[int], int]], workers: int, config: DictConfig) -> int:
    """Each worker makes batches from its own shards. They span buckets, unless each bucket has its own size."""
    count = 0
    for worker in range(workers):
        streams = [(sum(rows[worker::workers]), size) for rows, size in shares]
        if len(shares) > 1 and config.get('bucketing_batch_size') is not None:
            count += sum(batches_of(rows, size, drop_last=False) for rows, size in streams)
        else:
            count += batches_of(sum(rows for rows, _ in streams), config.batch_size, config.get('drop_last', False))
    return count


def _rows_by_shard(plan: Plan, part: Any) -> dict[str, int]:
    screen, collection = part.manifest_screen, part.manifest_processor.collection
    urls = next(shard_lists(part)).all_shards
    sizes, by_id = np.bincount(screen.shards_of(collection), minlength=len(screen.shard_numbers)), Counter[Any]()
    for (manifest, shard_id), number in screen.shard_numbers.items():
        by_id[number_in(str(manifest)) if shard_id == 'None' else shard_id] += int(sizes[number])
    if sorted(map(str, by_id)) == sorted(str(number_in(url)) for url in urls):
        return {url: by_id[number_in(url)] for url in urls}
    plan.is_estimate, plan.remark = True, "The rows' shard_id doesn't match the shards, which are taken to be equal."
    return dict(zip(urls, dealt(len(collection), len(urls)), strict=True))


def _imbalance(plan: Plan, workers: int, world_size: int, fewest: int) -> Iterator[Finding]:
    batches, shards = plan.batches or [0], plan.shards or [0]
    enough = f"Build the set with a multiple of {world_size * workers} shards of equal size"
    if max(batches) and (idle := 1 - sum(batches) / (world_size * max(batches))) > 0.01:
        cause = (
            f"{idle:.0%} of the ranks' steps will be idle, as they get {min(batches):,} to {max(batches):,} batches"
        )
        cause += f"; {shards.count(0)} of {world_size} get no shard" * (0 in shards)
        level = FAULT if idle > _MOST_IDLE or 0 in shards else NOTE
        yield Finding(plan.name, cause, f"{enough}, or use a number of ranks that divides them.", level)
    if 0 < fewest < workers:
        cause = f"a rank has {workers} workers and {fewest} shard(s) at a time, so some workers get nothing"
        yield Finding(plan.name, cause, f"{enough}, or set num_workers={fewest}.", NOTE)
