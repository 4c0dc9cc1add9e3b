# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Two nodes of one rank each, started by torchrun on loopback. This file is also their script."""

import json
import os
import pickle
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.collections.asr.ranks.runs import run_trainer, scored_by, trained_on

pytestmark = pytest.mark.system


def test_uneven_shards_across_nodes(corpus, tmp_path):
    data = json.dumps({'train_ds': corpus.tarred([9, 2, 3]), 'validation_ds': corpus.tarred([5], use_lhotse=True)})
    with socket.create_server(('127.0.0.1', 0)) as free:
        port = free.getsockname()[1]
    torchrun = [
        sys.executable,
        '-m',
        'torch.distributed.run',
        '--nnodes=2',
        '--master-addr=127.0.0.1',
        f'--master-port={port}',
    ]
    environment = dict(os.environ, PYTHONPATH=os.pathsep.join(sys.path), GLOO_SOCKET_IFNAME='lo')
    nodes = [
        subprocess.Popen([*torchrun, f'--node-rank={node}', '-m', __name__, data], cwd=tmp_path, env=environment)
        for node in (0, 1)
    ]
    try:
        assert [node.wait(timeout=400) for node in nodes] == [0, 0]
    finally:
        for node in nodes:
            node.terminate()  # torchrun then ends its worker
            node.wait()
    first, second = runs = [pickle.loads((tmp_path / f'{rank}.run').read_bytes()) for rank in (0, 1)]
    assert sorted(set(trained_on(runs, 0))) == corpus.ids(14)
    assert scored_by(runs) == corpus.ids(5)
    assert (first.weights, first.metrics['val_loss']) == (second.weights, second.metrics['val_loss'])
    assert first.validated_at == second.validated_at == [3]


if __name__ == '__main__':
    run = run_trainer('ctc', 'fit', {'devices': 1, 'num_nodes': 2}, **json.loads(sys.argv[1]))
    Path(f'{os.environ["RANK"]}.run').write_bytes(pickle.dumps(run))
