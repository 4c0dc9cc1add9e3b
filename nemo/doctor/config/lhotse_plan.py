# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Builds a Lhotse loader with training's code, and estimates what each rank will get."""

import os
from collections.abc import Iterator
from math import ceil, inf
from typing import Any

import torch
from lhotse.dataset import IterableDatasetWrapper
from lhotse.lazy import LazyManifestIterator
from omegaconf import DictConfig

from nemo.collections.common.data.lhotse.buffer_memory import buffers_of
from nemo.collections.common.data.lhotse.dataloader import get_lhotse_dataloader_from_config
from nemo.collections.common.data.lhotse.manifest_source import ManifestSource
from nemo.collections.common.data.lhotse.nemo_adapters import LazyNeMoTarredIterator
from nemo.collections.common.data.lhotse.sampler_graph import repeats, sampler_of, stages
from nemo.collections.common.manifest.durations import is_usable_duration
from nemo.doctor.config.plan import Plan, dealt, missing_shards
from nemo.doctor.data.lhotse_readers import data_of, readers
from nemo.doctor.report import Finding

__all__ = ['lhotse_plan']


_DIFFERENT_SEEDS = ('trng', 'randomized')


def lhotse_plan(name: str, config: DictConfig, world_size: int, trainer: Any) -> Plan:
    """Raises whatever building the loader would."""
    # Tokenising is left out, as no model is built. So is the setting that would start CUDA.
    own = DictConfig({**config, 'cuda_expandable_segments': False, 'use_multimodal_sampling': False})
    if config.get('use_multimodal_sampling'):
        own.batch_size = config.get('batch_size') or 1
    loader = get_lhotse_dataloader_from_config(own, 0, world_size, torch.utils.data.Dataset())
    chain = list(stages(sampler := sampler_of(loader)))
    tarred = [stage for stage in chain if isinstance(stage, LazyNeMoTarredIterator)]
    plan = Plan(name, 'tarred Lhotse' if tarred else 'Lhotse', is_estimate=True, buffers=buffers_of(loader))
    if shards := list(dict.fromkeys(url for stage in tarred for url in stage.tar_paths)):
        plan.shards, plan.findings = [len(shards)] * world_size, missing_shards(name, shards)

    found = [(reader, data_of(reader)) for reader in readers(sampler)]
    manifests = {manifest: data.has_cuts for _, data in found if data for manifest in data.manifests}
    held = {str(stage.paths[0]) for stage in tarred if len(stage.paths) == 1}
    if unknown := sorted({type(reader).__name__ for reader, data in found if data is None}):
        plan.remark = f"It isn't counted, since the doctor can't read sources of the kind {', '.join(unknown)}."
    else:
        _count(plan, manifests, held, config, world_size)
    if plan.is_training and isinstance(loader.dataset, IterableDatasetWrapper):
        _each_reads_all(plan, config, world_size * max(1, loader.num_workers), repeats(sampler), trainer)
    plan.remark = plan.remark.strip()
    return plan


def _count(plan: Plan, manifests: dict[str, bool], held: set[str], config: DictConfig, world_size: int) -> None:
    least, most = config.get('min_duration') or 0, config.get('max_duration') or inf
    count, seconds, longest = 0, 0.0, 0.0
    for manifest, has_cuts in manifests.items():
        rows = 0
        for row in _cuts_as_rows(manifest) if has_cuts else ManifestSource(manifest):
            rows += 1
            duration = row['duration'] if is_usable_duration(row.get('duration')) else None
            if not row.get('_skipme') and (duration is None or least <= duration <= most):
                count, seconds, longest = count + 1, seconds + (duration or 0), max(longest, duration or 0)
        if manifest in held and os.path.isfile(manifest):
            plan.held_rows, plan.held_bytes = plan.held_rows + rows, plan.held_bytes + os.path.getsize(manifest)

    size, duration = config.get('batch_size'), config.get('batch_duration')
    plan.utterances = count
    plan.batch_seconds = min(duration or inf, (size or inf) * longest) if size or duration else 0
    if not count:
        plan.findings.append(Finding(plan.name, "it has no utterance", "Check the manifest and the duration limits."))
    elif config.get('bucket_batch_size') or config.get('use_multimodal_sampling') or not (size or duration):
        plan.remark = "Its batch sizes vary, so they are not counted."
    else:
        batches = ceil(max(count / (size or inf), seconds / (duration or inf)))
        plan.batches = [ceil(batches / world_size)] * world_size if plan.is_training else dealt(batches, world_size)


def _cuts_as_rows(manifest: str) -> Iterator[dict[str, Any]]:
    return ({**(cut.custom or {}), 'duration': cut.duration} for cut in LazyManifestIterator(manifest))


def _each_reads_all(plan: Plan, config: DictConfig, readers: int, is_endless: bool, trainer: Any) -> None:
    if readers > 1 and not (config.get('shuffle') and config.get('shard_seed', 'trng') in _DIFFERENT_SEEDS):
        cause = f"each of the job's {readers} readers takes the shards in one order, so all get the same utterances"
        plan.findings.append(Finding(plan.name, cause, "Set shuffle=true and shard_seed=trng."))
    if not is_endless:
        plan.batches = plan.batches and [batches * readers for batches in plan.batches]
        plan.remark += " Each rank and worker reads all of it."
        return
    plan.remark += " It repeats for ever. The table counts the batches of one pass over the data."
    if not any(type(trainer.get(key)) is int for key in ('limit_train_batches', 'val_check_interval')):
        steps = plan.batches[0] if plan.batches else 1000
        cause = "it repeats for ever, so no epoch ends and nothing is validated"
        plan.findings.append(
            Finding(plan.name, cause, f"Set trainer.limit_train_batches to an integer, such as {steps}.")
        )
