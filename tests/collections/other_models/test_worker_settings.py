# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import pytest

from tests.collections.other_models.corpus import data_set, validation_set
from tests.collections.other_models.models import SYNTHESIS, build
from tests.collections.other_models.runs import trainer_for
from tests.multirank import run_ranks

pytestmark = pytest.mark.integration
SETTINGS = {'persistent_workers': True, 'prefetch_factor': 3, 'timeout': 70, 'multiprocessing_context': 'spawn'}


def settings_of(kinds, rows, asked):
    found = []
    for kind in kinds:
        sets = {'train_ds': data_set(kind, rows, True, **asked), 'validation_ds': validation_set(kind, rows, **asked)}
        model = build(kind, trainer_for(kind), **sets)
        for loader in (model._train_dl, model._validation_dl[0] if 'magpie' in kind else model._validation_dl):
            start = loader.multiprocessing_context and loader.multiprocessing_context.get_start_method()
            found.append({key: getattr(loader, key) for key in SETTINGS} | {'multiprocessing_context': start})
    return found


@pytest.mark.parametrize('kinds', [['masking', 'masking_lhotse'], SYNTHESIS], ids=['enhancement', 'synthesis'])
def test_settings_reach_the_loaders(rows, kinds):
    found = run_ranks(1, settings_of, kinds, rows, SETTINGS | {'num_workers': 1})[0]
    assert found == [SETTINGS] * 2 * len(kinds), "the settings are ignored"


def other_cases(rows):
    return (
        settings_of(['masking', 'fastpitch', 'hifigan', 'codec', 'magpie'], rows, SETTINGS | {'num_workers': 0}),
        settings_of(['magpie'], rows, {'num_workers': 1}),
        settings_of(['magpie'], rows, {'num_workers': 1, 'persistent_workers': False}),
    )


def test_no_workers_need_no_settings_and_magpies_persist_unless_told_not_to(rows):
    found = run_ranks(1, other_cases, rows)[0]
    assert [{one['persistent_workers'] for one in case} for case in found] == [{False}, {True}, {False}]
