# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

from dataclasses import replace

import pytest

from tests.collections.asr.tiny_models import build_model
from tests.collections.asr.transducer_loss.backends import CUDA, SIMULATOR, assert_close, assert_kernels_right, solve
from tests.collections.asr.transducer_loss.reference import make_problem, path_sum

pytestmark = pytest.mark.unit

with_kernels = pytest.mark.parametrize('backend', [SIMULATOR, CUDA])


@with_kernels
def test_evaluation_always_takes_the_tdt_loss(backend):
    assert_kernels_right(backend, make_problem('tdt', omega=1.0, sigma=0.05), training=False)


@with_kernels
def test_training_still_takes_the_rnnt_loss_of_the_tokens(backend):
    problem = make_problem('tdt', omega=1.0, sigma=0.05)
    result, tokens = backend.run(solve, problem), slice(problem.blank + 1)
    expected = path_sum(replace(problem, logits=problem.logits[..., tokens], settings={}))
    assert_close(result._replace(gradient=result.gradient[..., tokens]), *expected)
    assert not result.gradient[..., problem.blank + 1 :].any()


def test_fused_loss_follows_the_models_mode_and_not_the_joints(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = build_model('tdt').train()
    model.joint.freeze()
    assert (model.joint.training, model.loss._loss.training) == (False, True)
    model.eval()
    model.joint.train()
    assert (model.joint.training, model.loss._loss.training) == (True, False)
