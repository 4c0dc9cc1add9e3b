# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""The sources that a loader reads, the settings that it reads them with, and how it mixes them."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import inf, nan
from typing import Any, NamedTuple

from omegaconf import DictConfig, OmegaConf

from nemo.collections.asr.data.audio_to_text_dataset import convert_to_config_list
from nemo.collections.common.data.lhotse.cutset import read_cutset_from_config
from nemo.collections.common.data.lhotse.dataloader import make_structured_with_schema_warnings
from nemo.collections.common.data.lhotse.sampler_graph import repeats, sources_of
from nemo.doctor.data.checker import Settings
from nemo.doctor.data.lhotse_readers import data_of, is_reader
from nemo.doctor.data.sets import DataSet, paths_in

__all__ = ['Mix', 'Source', 'classic_sources', 'lhotse_sources', 'shares', 'sources_in']


@dataclass(eq=False)
class Source:
    """The counts are of good utterances, and are filled in by the scan."""

    name: str
    settings: Settings
    data: DataSet | None = None  # if it can be checked
    utterances: int = 0
    hours: float = 0


class Mix(NamedTuple):
    """Without weights, each part is read through, and so counts by its utterances."""

    parts: Sequence['Mix | Source']
    weights: Sequence[float] | None = None


def sources_in(node: Mix | Source) -> list[Source]:
    """In the config's order."""
    return [node] if isinstance(node, Source) else [source for part in node.parts for source in sources_in(part)]


def shares(node: Mix | Source, share: float = 1) -> Iterator[tuple[Source, float]]:
    """The part of a loader's utterances that each source gives, or NaN if that isn't known."""
    if isinstance(node, Source):
        yield node, share
        return
    weights = node.weights or [
        sum(source.utterances if source.data else nan for source in sources_in(part)) for part in node.parts
    ]
    for part, weight in zip(node.parts, weights, strict=True):
        yield from shares(part, share * weight / (sum(weights) or nan) if len(weights) > 1 else share)


def classic_sources(config: DictConfig, settings: Settings) -> Mix | Source:
    """Raises whatever the config's paths would in training."""
    if config.get('hf_data_cfg'):
        return Source("a Hugging Face data set", settings)
    manifests, tars = config.manifest_filepath, config.get('tarred_audio_filepaths')
    if config.get('is_tarred'):
        groups = zip(convert_to_config_list(manifests), convert_to_config_list(tars), strict=True)
        parts = [_local(DataSet(_files(rows), tuple(_files(shards))), settings) for rows, shards in groups]
    else:
        parts = [_local(DataSet(_files(one), ()), settings) for one in _listed(manifests)]
    if config.get('is_concat') and config.get('concat_sampling_technique') == 'random':
        return Mix(parts, list(config.concat_sampling_probabilities))
    is_drawn = any(map(config.get, ('is_concat', 'is_code_switched', 'bucketing_weights')))
    return Mix(parts, [nan] * len(parts) if is_drawn else None)


def lhotse_sources(config: DictConfig, settings: Settings) -> Mix | Source:
    """Raises whatever reading the config would in training."""
    config = make_structured_with_schema_warnings(config)
    config.max_open_streams = None  # which makes a source of each shard
    if config.cut_into_windows_duration or config.truncate_duration:  # ahead of the filter
        settings = replace(settings, max_duration=inf)
    return _mix_of(read_cutset_from_config(config)[0], replace(settings, lhotse=True))


def _mix_of(stage: Any, settings: Settings) -> Mix | Source:
    if not is_reader(stage):
        weights = getattr(stage, 'weights', None) if repeats(stage) else None
        return Mix([_mix_of(one, settings) for one in sources_of(stage)], weights and list(weights))
    if (data := data_of(stage)) is None:
        return Source(f"a source of the kind {type(stage).__name__}", settings)
    own = {key: getattr(stage, key) for key in ('text_field', 'skip_missing_manifest_entries') if hasattr(stage, key)}
    return _local(data, replace(settings, **own))


def _local(data: DataSet, settings: Settings) -> Source:
    first, more = data.manifests[0], len(data.manifests) - 1
    name = os.path.dirname(first) if data.shar else first + f" and {more:,} more" * bool(more)
    is_remote = any('://' in path or path.startswith('pipe:') for path in (*data.manifests, *data.tars))
    return Source(name, settings, None if is_remote else data)


def _listed(paths: Any) -> list[Any]:
    return list(paths) if OmegaConf.is_list(paths) else [paths]


def _files(paths: Any) -> list[str]:
    return [file for one in _listed(paths) for file in (paths_in(one) if isinstance(one, str) else _files(one))]
