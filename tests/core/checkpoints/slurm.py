# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""An imitation of what SLURM gives a task. These run inside run_ranks."""

import os
from pathlib import Path


def enter_slurm():
    """Sets srun's variables for this rank, and puts an `scontrol` on the path that notes its arguments."""
    rank, ranks = os.environ['RANK'], os.environ['WORLD_SIZE']
    os.environ.update(SLURM_JOB_ID='77', SLURM_JOB_NAME='job', SLURM_NTASKS=ranks, SLURM_NTASKS_PER_NODE=ranks)
    os.environ.update(SLURM_PROCID=rank, SLURM_LOCALID=rank, SLURM_NODEID='0')
    os.environ.pop('TORCHELASTIC_RUN_ID', None)
    tools = Path(f'tools{rank}').absolute()
    tools.mkdir(exist_ok=True)
    (tools / 'scontrol').write_text(f'#!/bin/sh\necho "$@" >> {tools}/calls\n')
    (tools / 'scontrol').chmod(0o755)
    os.environ['PATH'] = f'{tools}:{os.environ["PATH"]}'


def scontrol_calls():
    return [line for path in sorted(Path().glob('tools*/calls')) for line in path.read_text().splitlines()]


def requeue_files(folder='run'):
    return sorted(str(path.relative_to(folder)) for path in Path(folder).rglob('hpc_*'))
