"""Credible intervals for any gcm query, from drawn models and with no refit."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from dowhy.gcm import ProbabilisticCausalModel
from dowhy.gcm.causal_models import validate_causal_dag
from numpy.typing import NDArray

from dowhy_bwgp.queries.arguments import check_count, interval_ends
from dowhy_bwgp.queries.drawn_models import draw_causal_model, has_posterior, report_missing_posteriors
from dowhy_bwgp.queries.parallel import run_seeded
from dowhy_bwgp.queries.result_layout import cell_labels, flatten, unflatten
from dowhy_bwgp.queries.seeding import next_seed, seeded

_DRAWS_PER_RERUN = 4


class CredibleIntervals:
    """The posterior of a query's answer. The attributes but ``level`` have the shape and labels of that answer.

    Attributes:
        median, lower, upper: The posterior median, and the ends of the central interval.
        simulation_error: The standard error by which the query's own randomness may still shift the whole interval.
        level: The posterior probability of the interval.
    """

    def __init__(self, draws: NDArray[np.float64], error: NDArray[np.float64], template: Any, level: float) -> None:
        self._draws, self._template, self.level = draws, template, level
        # With numpy's default quantiles, a 95% interval from 100 draws would hold only 93% of the posterior.
        self._columns = np.vstack([np.quantile(draws, [0.5, *interval_ends(level)], axis=0, method="weibull"), error])
        self.median, self.lower, self.upper, self.simulation_error = (unflatten(row, template) for row in self._columns)

    @property
    def draws(self) -> pd.DataFrame:
        """The answers themselves: a row per drawn model, and a column per number."""
        return pd.DataFrame(self._draws, columns=self._labels()).rename_axis("draw")

    def summary(self) -> pd.DataFrame:
        """A row per number in the answer, with its ``median``, ``lower``, ``upper`` and ``simulation_error``."""
        return pd.DataFrame(self._columns.T, self._labels(), ["median", "lower", "upper", "simulation_error"])

    def __repr__(self) -> str:
        return f"{100 * self.level:g}% credible intervals from {len(self._draws)} drawn models\n{self.summary()}"

    def _labels(self) -> pd.Index:
        paths = [path or ("value",) for path in cell_labels(self._template)]
        depths = {len(path) for path in paths}
        if depths <= {1}:
            return pd.Index([path[0] for path in paths], tupleize_cols=False)
        return pd.MultiIndex.from_tuples(paths) if len(depths) == 1 else pd.Index(paths, tupleize_cols=False)


def credible_intervals(
    causal_model: ProbabilisticCausalModel,
    query: Callable[[Any], Any],
    *,
    level: float = 0.95,
    num_draws: int = 100,
    n_jobs: int | None = None,
) -> CredibleIntervals:
    """Run ``query`` on models drawn from the posterior, and report the spread of its answers.

    Every model runs under the same seed, so the query's simulation noise does not widen the interval. That one seed's
    error would still shift it, so a quarter of the models run again under seeds of their own, which measures the
    shift and removes it. The roots' distributions are held as fitted.

    Args:
        causal_model: A fitted model with at least one of this package's mechanisms.
        query: A function of a model, such as ``lambda m: gcm.arrow_strength(m, "y")``. It may return a number, an
            array, a Series or a frame, or dicts and tuples of those. Its randomness must follow DoWhy's seed.
        level: The posterior probability of each interval.
        num_draws: The number of models.
        n_jobs: The number of worker processes; by default ``gcm.config.default_n_jobs``.
    """
    interval_ends(level)
    if not callable(query):
        raise TypeError(f"query must be a function of a model, but it is a {type(query).__name__}.")
    check_count("num_draws", num_draws, 2)
    graph = causal_model.graph
    validate_causal_dag(graph)
    if not any(has_posterior(causal_model, node) for node in graph):
        raise ValueError(
            "No mechanism of this model has a posterior, so every draw would be the same. Assign mechanisms with "
            "dowhy_bwgp.assign_causal_mechanisms, or bootstrap this model with gcm.confidence_intervals."
        )
    report_missing_posteriors(causal_model, [node for node in graph if graph.in_degree(node)])

    common_seed, model_seeds = next_seed(), [next_seed() for _ in range(num_draws)]
    num_reruns = max(2, num_draws // _DRAWS_PER_RERUN)
    runs = [(seed, common_seed) for seed in [model_seeds[0], *model_seeds]]
    runs += [(seed, next_seed()) for seed in model_seeds[:num_reruns]]
    tasks = [(causal_model, query, *seeds) for seeds in runs]
    # The first run stands alone, so that a query that cannot work fails at once.
    (template,) = run_seeded(_run_on_drawn_model, tasks[:1], n_jobs)
    first = flatten(template, template)
    results = run_seeded(_run_on_drawn_model, tasks[1:], n_jobs, "Querying drawn models")
    answers = np.stack([flatten(result, template) for result in results])

    draws, shifts = answers[:num_draws], answers[num_draws:] - answers[:num_reruns]
    if (np.abs(first - draws[0]) > 0.01 * draws.std(axis=0) + 1e-9 * np.abs(first)).any():
        warnings.warn(
            "The query gave two answers for one model and one seed, so its own noise widens the interval. "
            "Give any generator inside it a fixed seed, or draw from numpy's global one.",
            stacklevel=2,
        )
    # The clip keeps a share or a variance from being shifted to a value that the query cannot return.
    draws = np.clip(draws + shifts.mean(axis=0), answers.min(axis=0), answers.max(axis=0))
    return CredibleIntervals(draws, shifts.std(axis=0, ddof=1) / np.sqrt(num_reruns), template, level)


def _run_on_drawn_model(
    causal_model: ProbabilisticCausalModel, query: Callable[[Any], Any], model_seed: int, query_seed: int
) -> Any:
    with seeded(model_seed):
        model = draw_causal_model(causal_model)
    with seeded(query_seed):
        return query(model)
