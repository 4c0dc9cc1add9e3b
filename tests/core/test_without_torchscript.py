# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""NeMo on a torch without TorchScript. An older torch has those names taken away, in a process of its own."""

import json
import subprocess
import sys
import types

import pytest

pytestmark = pytest.mark.integration


def take_torchscript_away():
    import lightning.pytorch  # noqa: F401
    import torch

    class Jit(types.ModuleType):
        """torch 2.16 keeps the compiler for its own use."""

        def __getattribute__(self, name):
            is_gone = name in ('script', 'trace', 'trace_module', 'freeze', 'save', 'load', 'fork', 'wait')
            if is_gone and sys._getframe(1).f_globals['__name__'].startswith('nemo.'):
                raise AttributeError(f"module 'torch.jit' has no attribute {name!r}")
            return super().__getattribute__(name)

    torch.jit.__class__ = Jit


def refusal(call):
    with pytest.raises(RuntimeError) as raised:
        call()
    return str(raised.value)


def exported_branch():
    """Whether a squeeze-and-excite block's choice by length stays a choice in ONNX, and isn't fixed to the example."""
    import onnx
    import torch

    from nemo.collections.asr.parts.submodules import jasper

    class Pooled(torch.nn.Module):
        def forward(self, frames):
            return jasper._se_pool_step_script_infer(frames, 5, frames > 0)

    axes = {'input_names': ['frames'], 'dynamic_axes': {'frames': [2]}}
    torch.onnx.export(Pooled(), (torch.ones(2, 3, 4),), 'pooled.onnx', dynamo=False, **axes)
    return 'If' in {node.op_type for node in onnx.load('pooled.onnx').graph.node}


def use_nemo():
    import torch

    from nemo.collections.asr.modules import ConvASRDecoder
    from nemo.collections.asr.parts.submodules.rnnt_greedy_decoding import TorchscriptGreedyBatchedRNNTInfer
    from nemo.collections.asr.parts.utils.offline_clustering import NMESC, getCosAffinityMatrix
    from nemo.collections.asr.parts.utils.optimization_utils import linear_sum_assignment
    from nemo.collections.asr.parts.utils.vad_utils import binarization
    from nemo.collections.common.parts.rnn import rnn

    torch.manual_seed(0)
    voices = torch.eye(8)[:3].repeat_interleave(20, dim=0) + 0.05 * torch.randn(60, 8)
    decoder = ConvASRDecoder(feat_in=4, num_classes=3)
    return {
        'speakers': int(NMESC(getCosAffinityMatrix(voices), max_rp_threshold=0.3, parallelism=True).forward()[0]),
        'assignment': linear_sum_assignment(torch.tensor([[4.0, 1.0], [2.0, 3.0]]))[1].tolist(),
        'speech': binarization(torch.tensor([0.0, 0.9, 0.9, 0.0]), {'frame_length_in_sec': 1.0}).tolist(),
        'lstm': list(rnn(4, 5, 1, norm='layer')(torch.ones(3, 2, 4), None)[0].shape),
        'onnx': decoder.export('decoder.onnx')[0],
        'branch': exported_branch(),
        'export': refusal(lambda: decoder.export('decoder.ts')),
        'load': refusal(lambda: TorchscriptGreedyBatchedRNNTInfer('encoder.ts', 'joint.ts', None, 'cpu')),
    }


@pytest.fixture(scope='module')
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp('run')
    process = subprocess.run([sys.executable, '-c', _START, json.dumps(sys.path)], cwd=folder, capture_output=True)

    def results():
        assert process.returncode == 0, process.stderr.decode()[-2000:]
        return json.loads((folder / 'results.json').read_text())

    return results


_START = f"""
import json, pathlib, runpy, sys
sys.path[:] = json.loads(sys.argv[1])
tests = runpy.run_path({__file__!r})
tests['take_torchscript_away']()
pathlib.Path('results.json').write_text(json.dumps(tests['use_nemo']()))
"""


def test_scripted_code_gives_its_results(run):
    wanted = {'speakers': 3, 'assignment': [1, 0], 'speech': [[1.0, 3.0]], 'lstm': [3, 2, 5]}
    assert {name: run()[name] for name in wanted} == wanted


def test_onnx_export_keeps_the_branches_of_scripted_functions(run):
    assert run()['onnx'] == ['decoder.onnx']
    assert run()['branch']


@pytest.mark.parametrize('action', ['export', 'load'])
def test_torchscript_models_are_refused_with_the_remedy(run, action):
    assert f"can't {action} a TorchScript model. Use ONNX" in run()[action]


def test_a_torch_that_has_the_names_is_used_as_it_is():
    import torch

    from nemo.utils import torchscript

    kept = [name for name in torchscript.__all__ if hasattr(torch.jit, name)]
    if not kept:
        pytest.skip("this torch has none of them")
    assert [getattr(torchscript, name) for name in kept] == [getattr(torch.jit, name) for name in kept]
