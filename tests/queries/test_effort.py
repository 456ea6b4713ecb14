"""Work that is left out where it would gain nothing."""

import os
import subprocess
import sys

import numpy as np
import pytest
from dowhy import gcm
from joblib import delayed

import dowhy_bwgp as bwgp
from dowhy_bwgp.graph.tasks import run_calls


@pytest.fixture
def two_cores(monkeypatch):
    monkeypatch.setattr(gcm.config, "default_n_jobs", 2)


@pytest.mark.parametrize(
    ("options", "stays"),
    [({"n_jobs": None}, True), ({"n_jobs": 2}, False), ({"n_jobs": None, "least_seconds": 60}, False)],
    ids=["a small job", "workers that are asked for", "a long job"],
)
def test_workers_start_when_they_are_asked_for_or_pay(two_cores, options, stays):
    assert [pid == os.getpid() for pid in run_calls([delayed(os.getpid)()] * 4, **options)] == [stays] * 4


def test_a_function_that_repeats_itself_is_not_called_in_every_draw(chain, chain_data):
    calls = []
    result = bwgp.counterfactual_distribution(chain, {"m": lambda m: calls.append(m) or m + 1}, chain_data)
    assert len(calls) <= 20_000
    by_value = bwgp.counterfactual_distribution(chain, {"m": chain_data.m + 1}, chain_data)
    np.testing.assert_array_equal(result.draws("y"), by_value.draws("y"))


def test_a_function_that_is_seldom_random_is_still_called_in_every_draw(chain, chain_data):
    rng = np.random.default_rng(0)
    result = bwgp.counterfactual_distribution(chain, {"m": lambda m: float(rng.random() < 0.002)}, chain_data)
    # 150,000 calls give 300 ones, with a standard deviation of 17.
    assert result.draws("m").sum() == pytest.approx(300, abs=55)


def test_a_function_that_draws_from_the_global_generator_is_called_in_every_draw(chain, chain_data):
    calls = []
    bwgp.counterfactual_distribution(chain, {"m": lambda m: calls.append(np.random.rand()) or m}, chain_data[:30])
    assert len(calls) == 30_000


def test_torch_is_imported_on_first_use():
    program = "import sys, dowhy_bwgp; print('torch' in sys.modules); dowhy_bwgp.fit; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["False", "True"]
