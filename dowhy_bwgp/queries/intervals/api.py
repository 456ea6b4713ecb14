"""Credible intervals for any gcm query, from drawn models and with no refit."""

import warnings
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import pandas as pd
from dowhy.gcm import ProbabilisticCausalModel
from dowhy.gcm.causal_models import validate_causal_dag

from dowhy_bwgp.arrays import Floats
from dowhy_bwgp.checks import check_count, require_causal_model
from dowhy_bwgp.columns.column import listing
from dowhy_bwgp.graph.estimates import interval_ends, median_and_ends
from dowhy_bwgp.graph.nodes import empirical_root, has_posterior, report_missing_posteriors
from dowhy_bwgp.graph.tasks import next_seed, run_seeded, seeded
from dowhy_bwgp.queries.drawn_models import draw_causal_model
from dowhy_bwgp.queries.intervals.errors import sampling_error, seed_error
from dowhy_bwgp.queries.intervals.layout import cell_labels, flatten, unflatten

_DRAWS_PER_RERUN_PAIR = 4


class CredibleIntervals:
    """The posterior of a query's answer. The attributes but ``level`` have the shape and labels of that answer.

    Attributes:
        median, lower, upper: The posterior median, and the ends of the central interval.
        simulation_error: The standard error of the less certain end, from the finite number of drawn models and from
            the query's own randomness.
        level: The posterior probability of the interval.
    """

    def __init__(self, draws: Floats, error: Floats, template: Any, level: float, caveats: list[str]) -> None:
        self._draws, self._template, self._caveats, self.level = draws, template, caveats, level
        self._columns = np.vstack([median_and_ends(draws.T, level), error])
        self.median, self.lower, self.upper, self.simulation_error = (unflatten(row, template) for row in self._columns)

    @property
    def draws(self) -> pd.DataFrame:
        """The answers themselves: a row per drawn model, and a column per number."""
        return pd.DataFrame(self._draws, columns=_labels(self._template)).rename_axis("draw")

    def summary(self) -> pd.DataFrame:
        """A row per number in the answer, with its ``median``, ``lower``, ``upper`` and ``simulation_error``."""
        return pd.DataFrame(self._columns.T, _labels(self._template), ["median", "lower", "upper", "simulation_error"])

    def __repr__(self) -> str:
        heading = f"{100 * self.level:g}% credible intervals from {len(self._draws)} drawn models"
        return "\n".join([heading, str(self.summary()), *self._caveats])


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
    error would still shift it, so half of the models run again under other seeds, which measures the shift and
    removes it. Each model reweighs its roots' training values by a Bayesian bootstrap, so the population's sampling
    error is included. A query that refits, such as `gcm.distribution_change`, discards the draw: it gets a warning,
    and needs `gcm.confidence_intervals` instead.

    Args:
        causal_model: A fitted model with at least one of this package's mechanisms.
        query: A function of a model, such as ``lambda m: gcm.arrow_strength(m, "y")``. It may return a number, an
            array, a Series or a frame, or dicts and tuples of those. Its randomness must follow DoWhy's seed.
        level: The posterior probability of each interval.
        num_draws: The number of models.
        n_jobs: The number of worker processes; by default up to ``gcm.config.default_n_jobs``, if they pay.
    """
    require_causal_model(causal_model)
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
    num_pairs = max(2, num_draws // _DRAWS_PER_RERUN_PAIR)
    pairs = np.arange(2 * num_pairs).reshape(-1, 2) % num_draws
    runs = [(seed, common_seed) for seed in [model_seeds[0], *model_seeds]]
    for pair in pairs:
        pair_seed = next_seed()
        runs += [(model_seeds[member], pair_seed) for member in pair]
    tasks = [(causal_model, query, *seeds) for seeds in runs]
    # The first run stands alone, so that a query that cannot work fails at once.
    ((template, refitted),) = run_seeded(_run_on_drawn_model, tasks[:1], n_jobs)
    first = flatten(template, template)
    results = run_seeded(_run_on_drawn_model, tasks[1:], n_jobs, "Querying drawn models")
    answers = np.stack([flatten(result, template) for result, _ in results])

    draws = answers[:num_draws]
    shifts = answers[num_draws:].reshape(num_pairs, 2, len(first)) - draws[pairs]
    caveats = _caveats(first, draws, shifts, refitted, _labels(template))
    for caveat in caveats:
        warnings.warn(caveat, stacklevel=2)
    # The clip keeps a share or a variance from being shifted to a value that the query cannot return.
    centred = np.clip(draws + shifts.mean(axis=(0, 1)), answers.min(axis=0), answers.max(axis=0))
    median, *ends = median_and_ends(centred.T, level)
    errors = [
        np.hypot(sampling_error(centred, probability), seed_error(draws[pairs], shifts, end - median))
        for probability, end in zip(interval_ends(level), ends, strict=True)
    ]
    return CredibleIntervals(centred, np.max(errors, axis=0), template, level, caveats)


def _run_on_drawn_model(
    causal_model: ProbabilisticCausalModel, query: Callable[[Any], Any], model_seed: int, query_seed: int
) -> tuple[Any, list[Hashable]]:
    """The query's answer, and the nodes that it refitted in place."""
    with seeded(model_seed):
        model = draw_causal_model(causal_model)
        for node in model.graph:
            if root := empirical_root(model, node):
                model.set_causal_mechanism(node, root.bootstrapped())
    drawn = {node: model.causal_mechanism(node) for node in model.graph if has_posterior(causal_model, node)}
    with seeded(query_seed):
        answer = query(model)
    return answer, [node for node, mechanism in drawn.items() if not mechanism.is_fitted or mechanism.has_posterior]


def _caveats(
    first: Floats,
    draws: Floats,
    shifts: Floats,
    refitted: list[Hashable],
    labels: pd.Index,
) -> list[str]:
    """Reasons why the spread of the ``draws`` is not the posterior's."""
    caveats, rounding = [], 1e-12 * np.abs(first)
    if (np.abs(first - draws[0]) > 0.01 * draws.std(axis=0) + 1e-9 * np.abs(first)).any():
        caveats.append(
            "The query gave two answers for one model and one seed, so its own noise widens the interval. "
            "Give any generator inside it a fixed seed, or draw from numpy's global one."
        )
    # A refit of clones leaves no trace but this. A number that not even the seed moves may just be a fact.
    flat = np.ptp(draws, axis=0) <= rounding
    blind = flat if flat.all() else flat & (np.abs(shifts) > rounding).any(axis=(0, 1))
    advice = "For a query that refits, bootstrap the data with gcm.confidence_intervals instead."
    if refitted:
        caveats.append(f"The query refits {refitted}, which discards the draw, so the interval is too narrow. {advice}")
    elif blind.any():
        which = "" if blind.all() else f" for {listing(labels[blind])}"
        caveats.append(
            f"Every drawn model gave the same answer{which}, so the interval has no width. That need not mean "
            "certainty: the query may refit the mechanisms, as gcm.distribution_change does, or rest only on rows "
            f"that you gave it and on mechanisms with no posterior. {advice}"
        )
    return caveats


def _labels(template: Any) -> pd.Index:
    paths = [path or ("value",) for path in cell_labels(template)]
    depths = {len(path) for path in paths}
    if depths <= {1}:
        return pd.Index([path[0] for path in paths], tupleize_cols=False)
    return pd.MultiIndex.from_tuples(paths) if len(depths) == 1 else pd.Index(paths, tupleize_cols=False)
