# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Runs a function on several gloo ranks, and tells a deadlock from slow work. Linux only.

    def count_ranks():
        torch.distributed.init_process_group('gloo')
        return torch.distributed.get_world_size()

    assert run_ranks(2, count_ranks) == [2, 2]

The ranks are forked from a server that imports NeMo once per test process. A test module that imports NeMo only
inside the functions that ranks run doesn't pay for that import a second time.
"""

from tests.multirank.client import Deadlock, RankFailed, TooSlow, run_ranks

__all__ = ['Deadlock', 'RankFailed', 'TooSlow', 'run_ranks']
