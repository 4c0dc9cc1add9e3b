# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import copy
import subprocess
import sys

import pytest

pytestmark = pytest.mark.unit

SLOW = ['datasets', 'onnx', 'pandas', 'pytorch_lightning', 'sklearn', 'torch._inductor.compile_fx']
IMPORT = """
import sys, lightning.pytorch
before = set(sys.modules)
import nemo.collections.asr, nemo.utils.exp_manager
print('imported:', *sorted(set(sys.argv[1:]) & set(sys.modules) - before))
"""


def test_a_recipe_imports_no_slow_package_that_training_does_not_use():
    output = subprocess.run([sys.executable, '-c', IMPORT, *SLOW], capture_output=True, text=True, check=True).stdout
    assert not output.rpartition('imported:')[2].split(), 'slow packages were imported'


def test_deferred_packages_work_at_their_first_use():
    from nemo.collections.asr.parts.utils import vad_utils

    assert copy.copy(vad_utils.pd).DataFrame({'end': [2.5]})['end'].tolist() == [2.5]
    assert [one['onset'] for one in vad_utils.get_parameter_grid({'onset': [0.3, 0.6]})] == [0.3, 0.6]


def test_flex_attention_joins_the_graph_of_a_compiled_model():
    import torch

    from nemo.collections.asr.modules.transformer_encoder import flex_attention_compiled

    heads = torch.randn(3, 1, 2, 8, 16)
    attend = torch.compile(lambda *heads: flex_attention_compiled(*heads), backend='eager', fullgraph=True)
    torch.testing.assert_close(attend(*heads), torch.nn.functional.scaled_dot_product_attention(*heads))
