"""One-hot columns under a rule that keeps them one-hot, against enumeration."""

import itertools

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from dowhy import gcm
from scipy.special import expit

import dowhy_bwgp as bwgp
from dowhy_bwgp import recourse

JOBS, TOWNS = ([f"{name}_{level}" for level in range(12)] for name in ("job", "town"))
WORTH = pd.Series(np.random.default_rng(0).permutation(24) / 10, JOBS + TOWNS)


def one_hot_model(dtype):
    data = pd.DataFrame(
        np.hstack([np.eye(12)[np.arange(144) % 12], np.eye(12)[np.arange(144) // 12]]), columns=WORTH.index
    )
    data = data.astype(dtype).assign(pay=np.linspace(0, 1, 144))
    model = gcm.InvertibleStructuralCausalModel(nx.DiGraph({node: [] for node in data}))
    bwgp.assign_causal_mechanisms(model, data)
    gcm.fit(model, data)
    return model, data


def merit(frame):
    return frame[WORTH.index].to_numpy(dtype=float) @ WORTH.to_numpy() + frame.pay.to_numpy()


def stays_one_hot(old, new):
    return (new[JOBS].to_numpy().sum(axis=1) == 1) & (new[TOWNS].to_numpy().sum(axis=1) == 1)


def least_cost(fact, bar, towns):
    costs = []
    for job, town in itertools.product(JOBS, towns or [town for town in TOWNS if fact[town]]):
        rise = max(bar - WORTH[job] - WORTH[town] - fact.pay, 0)
        costs += [np.sqrt(2 * (not fact[job]) + 2 * (not fact[town]) + rise**2)] * int(fact.pay + rise <= 1)
    return min(costs, default=np.inf)


@pytest.mark.parametrize(("dtype", "soften"), [(bool, expit), (int, lambda lead: lead >= 0)])
@pytest.mark.parametrize(("towns", "bar"), [([], 3.62), (TOWNS, 4.93)])
def test_groups_of_a_dozen_get_the_advice_that_exists(dtype, soften, towns, bar):
    model, data = one_hot_model(dtype)
    facts = data[merit(data) < bar].iloc[::17]
    actionable = [*JOBS, *towns, "pay"]
    result = recourse.find_recourse(model, lambda d: soften(merit(d) - bar), facts, actionable, feasible=stays_one_hot)
    least = facts.apply(least_cost, axis=1, args=(bar, towns))
    summary = result.summary()
    assert summary.found.equals(np.isfinite(least)) and (least[summary.found] > 1).sum() >= 4
    np.testing.assert_allclose(summary.cost[summary.found], least[summary.found], rtol=0.03)
    after = result.actions.astype(float).combine_first(facts.astype(float))[summary.found]
    assert stays_one_hot(None, after).all() and (merit(after) >= bar - 1e-9).all()


def test_a_classifier_that_itself_refuses_other_mixtures():
    model, data = one_hot_model(float)

    def rule(frame):
        return (frame.job_7 == 1) & (frame.pay > 0.6) & stays_one_hot(None, frame)

    result = recourse.find_recourse(model, rule, data.head(6), [*JOBS, "pay"])
    assert result.summary().found.all()
    np.testing.assert_allclose(result.summary().cost, np.sqrt(2 + (0.6 - data.pay[:6]) ** 2), rtol=0.03)


def test_a_group_without_its_first_column():
    model, data = one_hot_model(int)
    result = recourse.find_recourse(
        model,
        lambda d: d.job_7 == 1,
        data.head(9),
        JOBS[1:],
        feasible=lambda _, new: new[JOBS[1:]].sum(axis=1) <= 1,
        cost="l1",
    )
    assert result.summary().found.all()
    assert result.summary().cost.tolist() == [1, 2, 2, 2, 2, 2, 2, 0, 2]
