# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""What only the rank itself can tell of a stall: its collectives, from PyTorch's flight recorder, and GPU memory.

Nothing here waits for a device or for another rank.
"""

import json
import sys
import threading
import traceback
from pathlib import Path
from typing import Any

import torch

from nemo.watchdog.channel import Message
from nemo.watchdog.flight_recorder import size_variable
from nemo.watchdog.rendezvous import is_in_a_group

__all__ = ['torch_state']


def torch_state(trace_path: str) -> Message:
    """Also has the recorder's whole trace written, for ``torchfrtrace``."""
    state: Message = {'stacks': _stacks()}
    try:
        if torch.cuda.is_initialized():
            devices = range(torch.cuda.device_count())
            state['gpu_bytes'] = [
                sum(map(count, devices)) for count in (torch.cuda.memory_allocated, torch.cuda.memory_reserved)
            ]
        if is_in_a_group():
            state |= _collectives(trace_path)
    except Exception as error:  # these are private parts of torch, and the rest of a report is worth having
        state['fault'] = repr(error)
    return state


def _collectives(trace_path: str) -> Message:
    c10d: Any = torch._C._distributed_c10d
    recorder = '_dump_nccl_trace' if 'nccl' in torch.distributed.get_backend() else '_dump_fr_trace'
    entries = json.loads(getattr(c10d, f'{recorder}_json')()).get('entries')
    if not entries:
        return {'fault': f"the flight recorder is empty; {size_variable()} sets its size"}
    # On its own thread, since the log's file system may be what has stalled.
    trace = getattr(c10d, recorder)()
    threading.Thread(target=Path(trace_path).write_bytes, args=[trace], daemon=True).start()
    unfinished = [entry for entry in entries if not entry['retired'] and entry['state'] != 'completed']
    counts = [entry['collective_seq_id'] for entry in entries if entry['process_group'][1] == 'default_pg']
    return {'entered': max(counts, default=0), 'unfinished': [_in_words(entry) for entry in unfinished[:8]]}


def _in_words(entry: Message) -> str:
    sizes = f" of {entry['input_sizes'][0]}" if entry['input_sizes'] else ''
    return (
        f"{entry['profiling_name']}{sizes} (number {entry['collective_seq_id']} in group {entry['process_group'][0]})"
    )


def _stacks() -> str:
    """In faulthandler's order, for when a thread that is stuck in the kernel has kept its signal."""
    threads = []
    for thread, top in sys._current_frames().items():
        frames = [(frame.f_code, line) for frame, line in traceback.walk_stack(top)]
        lines = [f'  File "{code.co_filename}", line {line} in {code.co_name}' for code, line in frames]
        threads.append('\n'.join([f"Thread {thread:#x}, innermost first:", *lines]))
    return '\n\n'.join(threads)
