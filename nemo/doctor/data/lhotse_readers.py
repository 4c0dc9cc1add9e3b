# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Finds the files behind the lazy iterators that NeMo builds from a Lhotse config."""

from collections.abc import Iterator
from typing import Any

from lhotse.lazy import LazyManifestIterator
from lhotse.shar import LazySharIterator

from nemo.collections.common.data.lhotse.nemo_adapters import LazyNeMoIterator, LazyNeMoTarredIterator
from nemo.collections.common.data.lhotse.sampler_graph import sources_of, stages
from nemo.doctor.data.sets import DataSet

__all__ = ['data_of', 'is_reader', 'readers']


def is_reader(stage: object) -> bool:
    """Whether a stage reads files, and not other stages."""
    kinds = LazyNeMoIterator | LazyNeMoTarredIterator | LazySharIterator | LazyManifestIterator
    return isinstance(stage, kinds) or not sources_of(stage)


def readers(stage: object) -> Iterator[Any]:
    """Those that a sampler or an iterator takes its utterances from."""
    if is_reader(stage):
        yield stage
    else:
        for source in sources_of(stage):
            yield from readers(source)


def data_of(reader: Any) -> DataSet | None:
    """None for a kind of data that the doctor doesn't know."""
    if isinstance(reader, LazyNeMoTarredIterator):
        return DataSet([str(path) for path in reader.paths], tuple(map(str, reader.tar_paths)))
    if isinstance(reader, LazyNeMoIterator):
        return DataSet([str(one.path) for one in stages(reader) if not sources_of(one)], ())
    if isinstance(reader, LazySharIterator):
        shards = tuple({field: str(path) for field, path in shard.items()} for shard in reader.shards)
        return DataSet([shard['cuts'] for shard in shards], (), True, shards)
    return DataSet([str(reader.path)], (), True) if isinstance(reader, LazyManifestIterator) else None
