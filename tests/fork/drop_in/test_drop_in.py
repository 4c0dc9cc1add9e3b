"""DROP_IN_DRAWS=200 runs more draws."""

import os

import pytest

from tests.fork.drop_in.jobs import draw, run
from tests.fork.drop_in.user_code import USER_CODE
from tests.fork.stock import on_stock
from tests.multirank import Deadlock, RankFailed, run_ranks
from tests.multirank.devices import ranks_on
from tests.multirank.simulated_gpu import SIMULATED_GPU

pytestmark = pytest.mark.system
STOCKS_FAULTS = ('No rank has done any work', 'collectives differ', 'an utterance has no frame')


@pytest.mark.parametrize('seed', range(int(os.environ.get('DROP_IN_DRAWS', len(USER_CODE)))))
def test_fork_finishes_what_stock_does_with_the_same_weights(corpus, record_property, seed):
    job = draw(seed, corpus)
    print(job)
    with ranks_on(SIMULATED_GPU):
        try:
            stock = run_ranks(job.ranks, run, job, **on_stock())[0]
        except (Deadlock, RankFailed) as failure:
            if not (fault := next((one for one in STOCKS_FAULTS if one in str(failure)), None)):
                raise  # the job or the simulation is broken
            pytest.skip(f"stock doesn't finish: {fault}")
        fork = run_ranks(job.ranks, run, job)[0]
    assert fork[0] != stock[0]
    assert fork[1] > 0
    record_property('weights_compared', job.has_stocks_weights)
    if job.has_stocks_weights:
        assert fork[1:] == stock[1:]
