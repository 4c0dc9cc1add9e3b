# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Freeing a pinned tensor in a forked worker calls CUDA. Here a finaliser on a CPU tensor stands for that call."""

import gc
import os
import weakref
from pathlib import Path

import pytest

from tests.collections.asr.ranks.models import build
from tests.multirank import run_ranks

pytestmark = pytest.mark.integration


def leave_garbage(log):
    """A tensor that only the collector can free. The process that does so writes its id to the log."""
    import torch

    cycle = [torch.ones(1)]
    cycle.append(cycle)
    weakref.finalize(cycle[0], lambda: Path(f'{log}-{os.getpid()}').touch())


def collectors(log):
    return ['parent' if path.name == f'{log}-{os.getpid()}' else 'worker' for path in Path().glob(f'{log}-*')]


def who_frees_what(data):
    loader = build('ctc', train_ds=data).train_dataloader()
    own_init = loader.worker_init_fn

    def init(worker_id):
        if own_init:
            own_init(worker_id)
        leave_garbage('own')
        gc.collect()
        Path(f'collector-{gc.isenabled()}').touch()

    loader.worker_init_fn = init
    gc.set_threshold(10**9)  # the parent doesn't happen to collect before it forks
    leave_garbage('inherited')
    next(iter(loader))
    gc.collect()
    return collectors('inherited'), collectors('own'), Path('collector-True').exists(), gc.isenabled()


@pytest.mark.parametrize('layout', ['plain', 'lhotse', 'lhotse-tarred'])
def test_worker_frees_its_own_garbage_and_none_of_its_parents(corpus, layout):
    data = corpus.tarred([4], use_lhotse=True) if layout == 'lhotse-tarred' else getattr(corpus, layout)(4)
    [(inherited, own, on_in_worker, on_in_parent)] = run_ranks(1, who_frees_what, data | {'num_workers': 1})
    assert inherited == ['parent'], "a worker freed its parent's tensor"
    assert own == ['worker']
    assert on_in_worker and on_in_parent


def collector_after_a_fork():
    gc.disable()
    if (child := os.fork()) == 0:
        os._exit(gc.isenabled())
    return os.waitpid(child, 0)[1], gc.isenabled()


def test_collector_that_was_off_stays_off():
    assert run_ranks(1, collector_after_a_fork) == [(0, False)]
