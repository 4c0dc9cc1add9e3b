# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import os
import re

import pytest

from tests.collections.asr.bad_data.clips import data_set, good_clips
from tests.collections.asr.ranks.models import build
from tests.multirank import run_ranks

pytestmark = pytest.mark.integration
BUCKETS = {'use_bucketing': True, 'num_buckets': 2, 'bucket_duration_bins': [0.6]}
HUGE = {'shuffle': True, 'force_finite': False, 'shuffle_buffer_size': 10**10}


def advised(*configs):
    """For each config, the settings that the warning asks for."""
    from nemo.utils import logging

    warnings, found = [], []
    logging.warning = lambda message, *_, **__: warnings.append(str(message))
    for data in configs:
        build('ctc', train_ds=data)
        advice = ' '.join(warning for warning in warnings if 'GiB' in warning)
        found.append({key: int(value) for key, value in re.findall(r'(\w+_buffer_size)=(\d+)', advice)})
        warnings.clear()
    return found


def test_warns_with_the_largest_size_that_fits(tmp_path):
    data = data_set('lhotse-tarred', tmp_path, good_clips(tmp_path, 8), **HUGE)
    cases = [data, data | {'num_workers': 2}, data | BUCKETS, data | BUCKETS | {'bucket_buffer_size': 10**10}]
    [advice] = run_ranks(1, advised, *cases)
    assert all(advice), 'no warning of a buffer that exceeds the memory'
    alone, two_workers, bucketed, large_buckets = advice
    fitting = alone['shuffle_buffer_size']
    assert fitting * 8000 < os.sysconf('SC_PHYS_PAGES') * os.sysconf('SC_PAGE_SIZE') / 2
    assert two_workers == {'shuffle_buffer_size': fitting // 2}
    assert bucketed == {'shuffle_buffer_size': fitting - 10_000}
    assert large_buckets == {'shuffle_buffer_size': 0, 'bucket_buffer_size': fitting}

    followed = [case | settings for case, settings in zip(cases, advice, strict=True)]
    assert run_ranks(1, advised, *followed, data | {'shuffle_buffer_size': fitting + 1}) == [[{}] * 4 + [alone]]


def test_is_silent_where_no_audio_piles_up(tmp_path):
    rows = good_clips(tmp_path, 8)
    tarred, plain = (data_set(loader, tmp_path, rows, **HUGE) for loader in ('lhotse-tarred', 'lhotse'))
    assert run_ranks(1, advised, plain, tarred | {'shuffle': False}, tarred | {'force_finite': True}) == [[{}] * 3]


def limit_under(root):
    from nemo.core.shared_memory.limits import memory_limit

    return memory_limit(root)


@pytest.mark.parametrize(
    'group, files, limit',
    [
        ('0::/job/step', {'job/memory.max': '5000', 'job/step/memory.max': 'max'}, 5000),
        ('0::/', {'memory.max': 'max'}, 8192),
        ('3:cpu:/a\n2:memory:/docker/a', {'memory/memory.limit_in_bytes': '7000'}, 7000),
    ],
)
def test_cgroups_limit_the_memory(tmp_path, group, files, limit):
    contents = {'proc/meminfo': 'MemTotal:   8 kB', 'proc/self/cgroup': group}
    for name, text in (contents | {f'sys/fs/cgroup/{name}': text for name, text in files.items()}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f'{text}\n')
    assert run_ranks(1, limit_under, tmp_path) == [limit]
