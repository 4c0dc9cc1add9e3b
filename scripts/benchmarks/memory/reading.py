"""What each rank does: it loads a data set, reads from it, and measures the node."""

import gc
import multiprocessing
import os
import time
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from benchmarks.memory.corpus import BATCH_SIZE, READERS, SAMPLE_RATE, WORKERS, Config
from benchmarks.memory.process_memory import forget_peak, freed_since_peak, own_memory, tree_memory
from tests.collections.asr.ranks.models import build
from tests.collections.asr.tiny_models import build_trainer

RANKS = 2


@dataclass
class Figures:
    """Bytes are the node's, above what it held before loading."""

    load_seconds: float  # CPU time of the slowest rank
    held: int  # with the samplers, before there are workers
    peak: int  # as if the ranks had peaked at once
    worker: int = 0  # the largest worker's own pages, once it has read its share
    with_workers: int = 0
    epoch: list[tuple[float, int]] = field(default_factory=list)  # by the share of the epoch that is done


def read(tokenizer: Config, warm_up: Config, data: Config, lines: int, spawn: bool, whole_epoch: bool) -> Figures:
    """Runs on each rank."""
    import torch.distributed

    torch.distributed.init_process_group("gloo")
    trainer = build_trainer(limit_train_batches=1)  # with a share, stock asks Lhotse for a length
    model = build("ctc", trainer, tokenizer=tokenizer, sample_rate=SAMPLE_RATE)
    next(iter(_loader(model, warm_up | {"num_workers": 0})))  # what is imported on first use is not the manifest's
    gc.collect()
    before = _node_memory()

    forget_peak()
    start = time.process_time()
    loader = _loader(model, data)
    seconds = time.process_time() - start
    indices = iter(loader.sampler if loader.batch_sampler is None else loader.batch_sampler)
    next(indices)
    held = _node_memory() - before
    figures = Figures(max(_of_each_rank(seconds)), held, held + sum(_of_each_rank(freed_since_peak())))
    del indices

    multiprocessing.set_start_method("spawn" if spawn else "fork", force=True)
    batches, share = iter(loader), lines * WORKERS // READERS // BATCH_SIZE
    figures.epoch.append((0, held))
    for part in range(1, READERS // WORKERS // RANKS + 1 if whole_epoch else 2):
        assert sum(1 for _ in islice(batches, share)) == share, "the data ran out"
        figures.epoch.append((part * WORKERS * RANKS / READERS, _node_memory() - before))
        if part == 1:
            figures.with_workers = figures.epoch[-1][1]
            figures.worker = max(_of_each_rank(max(own_memory(one.pid or 0) for one in _workers())))
    return figures


def _loader(model: Any, data: Config) -> Any:
    """As training gets it: Lightning adds a DistributedSampler where the data set doesn't deal its own."""
    from omegaconf import OmegaConf
    from torch.utils.data import DataLoader, DistributedSampler, RandomSampler

    model.setup_training_data(OmegaConf.create(data))
    loader = model.train_dataloader()
    if not isinstance(loader.sampler, RandomSampler):
        return loader
    options = {name: getattr(loader, name) for name in ("batch_size", "num_workers", "collate_fn")}
    return DataLoader(loader.dataset, sampler=DistributedSampler(loader.dataset), **options)


def _workers() -> list[multiprocessing.process.BaseProcess]:
    workers = multiprocessing.active_children()
    assert len(workers) == WORKERS
    return workers


def _of_each_rank(value: Any) -> list[Any]:
    import torch.distributed

    values = [None] * RANKS
    torch.distributed.all_gather_object(values, value)
    return values


def _node_memory() -> int:
    """While every rank stands still. Their parent counts too, since they share pages with it."""
    _of_each_rank(None)
    return int(_of_each_rank(tree_memory(os.getppid()) if os.environ["RANK"] == "0" else None)[0])
