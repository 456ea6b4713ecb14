"""The loop of an experimenter: suggest, run, record, and again."""

import copy
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from dowhy.gcm import ProbabilisticCausalModel

from dowhy_bwgp.active_learning.candidates import (
    Candidates,
    Cost,
    Experiment,
    Intervention,
    Sizes,
    list_candidates,
    offer,
    priced,
    read_candidates,
    read_pending,
)
from dowhy_bwgp.active_learning.checks import amount
from dowhy_bwgp.active_learning.design import Design, affordable, check_options
from dowhy_bwgp.active_learning.records import Tolerance, read_rows, read_tolerances, score_rows
from dowhy_bwgp.active_learning.risk import risks
from dowhy_bwgp.active_learning.storage import fingerprint, frame_from_plain, frame_to_plain
from dowhy_bwgp.active_learning.yardstick import Domains, Yardstick, make_yardstick
from dowhy_bwgp.mechanisms.frames import read_frame
from dowhy_bwgp.mechanisms.storage import Plain, require_known_format, stamped
from dowhy_bwgp.queries.fitting import fit, read_intervened, refit, training_rows
from dowhy_bwgp.queries.seeding import next_seed

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_HISTORY_COLUMNS = ["intervention", "rows", "cost", "spend", "log_score", "coverage", "risk_before", "risk"]


class Campaign:
    """A series of experiments on one causal model, which is fitted now and refitted in place after each of them.

    Π and α are fixed at the start, so that the history keeps one yardstick. A campaign survives ``pickle``,
    ``joblib.dump`` and ``deepcopy`` with the same next suggestion. Functions are not stored, only the prices and sizes
    that they gave the candidates.

    Args:
        causal_model: A model with a mechanism on every node.
        data: The rows at hand.
        candidates: The interventions on offer. These and the arguments not listed here are those of
            `suggest_interventions`.
        intervened: Which cells of ``data`` were set, as for `dowhy_bwgp.fit`.
        budget: The most to spend in all.
        tolerance: How far a recorded value may be from its setting, in its own units: one number, or one for each
            node. By default 1% of the span of the node's data and candidates, and 0 for a discrete node.

    Attributes:
        budget: The most to spend in all, or None. It can be changed.
        refused: The ``(intervention, rows)`` pairs of each call to `record` that failed, so that no rows are lost.
    """

    def __init__(
        self,
        causal_model: ProbabilisticCausalModel,
        data: pd.DataFrame,
        candidates: Candidates,
        *,
        intervened: pd.DataFrame | None = None,
        cost: Cost | None = None,
        domains: Domains | None = None,
        weights: Mapping[Any, float] | None = None,
        target: Hashable | None = None,
        rows: Sizes = 1,
        row_cost: Cost = 0.0,
        budget: float | None = None,
        tolerance: Tolerance | None = None,
        exploration: float = 1.0,
        num_samples: int | None = None,
        n_jobs: int | None = None,
    ) -> None:
        check_options(exploration, num_samples)
        self.budget = None if budget is None else amount(budget, "budget")
        self._model = causal_model
        self._exploration, self._num_samples, self._n_jobs = exploration, num_samples, n_jobs
        self._prices: tuple[Cost | None, Cost] | None = (cost, row_cost)
        candidates = list_candidates(causal_model, candidates)
        # Only a fit tells the kinds of columns whose mechanisms were set by hand.
        fit(causal_model, data, intervened=intervened, n_jobs=n_jobs)
        self._fingerprint = fingerprint(causal_model)
        interventions = read_candidates(causal_model, candidates)
        self._offered = offer(interventions, rows, cost, row_cost)
        self._data = read_frame(causal_model, data, argument="data", allow_missing=True).reset_index(drop=True)
        masks = read_intervened(causal_model, data, intervened)
        self._was_set = np.column_stack([masks[node] for node in self._data.columns])
        self._tolerance = read_tolerances(causal_model, tolerance, self._data, interventions)
        self._yardstick = make_yardstick(causal_model, interventions, domains, weights, target)
        self._first_risk = float(self.risk().sum())
        self._seed = next_seed()
        self._pending: list[Experiment] = []
        self._history: list[dict[str, Any]] = []
        self.refused: list[tuple[Any, Any]] = []

    def suggest(self, batch_size: int | None = None) -> pd.DataFrame:
        """Rank the candidates that the budget allows, or choose a batch of them, as `suggest_interventions` does.

        The answer stays the same until something is recorded, started or cancelled.
        """
        return self._design().suggest(batch_size, self.remaining, "auto")

    def plan(self, budget: float | None = None) -> pd.DataFrame:
        """Return the run sheet of `plan` for ``budget``, but for no more than what the campaign has left."""
        limits = [] if budget is None else [amount(budget, "budget")]
        if self.remaining is not None:
            limits.append(self.remaining)
        if not limits:
            raise ValueError("A plan needs a budget. Pass one here, or give the campaign one.")
        return self._design().run_sheet(min(limits))

    def start(self, intervention: Mapping[Any, Any], rows: int | None = None, *, cost: float | None = None) -> None:
        """Mark an experiment as running: suggestions count on its rows, and its cost is held back from the budget."""
        entry = intervention if rows is None else (intervention, rows)
        (running,) = read_pending(self.causal_model, [entry], self._offered)
        self._pending.append(self._priced(running.intervention, running.rows, cost))

    def cancel(self, intervention: Mapping[Any, Any]) -> None:
        """Forget a running experiment."""
        (checked,) = read_candidates(self.causal_model, [intervention])
        if _take(self._pending, checked) is None:
            raise ValueError(f"{checked} is not pending. The pending experiments are {self.pending}.")

    def record(self, intervention: Mapping[Any, Any], rows: pd.DataFrame, *, cost: float | None = None) -> None:
        """Learn from the rows of one experiment, starting from the present fit.

        If the rows do not match the intervention, or anything else fails, the campaign and its model stay as they
        were, and the rows are kept in ``refused``.

        Args:
            intervention: What was set. It need not be one of the candidates.
            rows: The measurements. The column of a node that was set to one value may be left out.
            cost: What the experiment really cost, if not its listed price.
        """
        self.record_batch([(intervention, rows)], costs=[cost])

    def record_batch(
        self, results: Iterable[tuple[Mapping[Any, Any], pd.DataFrame]], *, costs: Iterable[float | None] | None = None
    ) -> None:
        """`record` several ``(intervention, rows)`` pairs with one refit: either all of them, or none."""
        results = list(results)
        try:
            self._learn(results, [None] * len(results) if costs is None else list(costs))
        except BaseException as error:
            self.refused += copy.deepcopy(
                [(entry[0], entry[1]) if _is_pair(entry) else (None, entry) for entry in results]
            )
            if isinstance(error, ValueError):
                raise ValueError(f"{error} Nothing was recorded; the rows are kept in `campaign.refused`.") from error
            raise

    def risk(self) -> pd.Series:
        """Return `expected_risk` for the model as it is now, by the campaign's yardstick."""
        return risks(self.causal_model, self._yardstick, self._exploration)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Plot the expected risk against the spend, and mark the experiments whose rows came as a surprise."""
        from dowhy_bwgp.plots.campaign import plot_campaign

        return plot_campaign(self._first_risk, self.history, ax)

    @property
    def causal_model(self) -> ProbabilisticCausalModel:
        """The model, fitted to all rows so far. If something else has fitted it since, it is first fitted again."""
        if fingerprint(self._model) != self._fingerprint:
            fit(self._model, self._data, intervened=self.intervened, n_jobs=self._n_jobs)
            self._fingerprint = fingerprint(self._model)
        return self._model

    @property
    def tolerance(self) -> dict[Hashable, float]:
        """The tolerance of each numeric node. Assign one number for all, or a mapping for the nodes to change."""
        return self._tolerance

    @tolerance.setter
    def tolerance(self, tolerance: Tolerance) -> None:
        given = {**self._tolerance, **tolerance} if isinstance(tolerance, Mapping) else tolerance
        self._tolerance = read_tolerances(self._model, given, self._data, [e.intervention for e in self._offered])

    @property
    def history(self) -> pd.DataFrame:
        """A line for each recorded experiment.

        It holds the ``intervention``, its ``rows`` and ``cost``, and the running ``spend``. ``log_score`` (the log
        density of a row) and ``coverage`` (of the 90% intervals) tell how well the rows were predicted before they
        were learnt. ``risk_before`` and ``risk`` are the total risks on either side of the refit.
        """
        steps = pd.RangeIndex(1, len(self._history) + 1, name="step")
        return pd.DataFrame(copy.deepcopy(self._history), index=steps, columns=_HISTORY_COLUMNS)

    @property
    def data(self) -> pd.DataFrame:
        """The graph's columns of all rows so far, in the order of their arrival."""
        return self._data.copy()

    @property
    def intervened(self) -> pd.DataFrame:
        """Which cells of `data` were set."""
        return pd.DataFrame(self._was_set, columns=self._data.columns, copy=True)

    @property
    def pending(self) -> list[tuple[Intervention, int]]:
        """The experiments that are running, with their numbers of rows."""
        return [(dict(experiment.intervention), experiment.rows) for experiment in self._pending]

    @property
    def spent(self) -> float:
        """The cost of the recorded experiments."""
        return float(self._history[-1]["spend"]) if self._history else 0.0

    @property
    def remaining(self) -> float | None:
        """What is left of the budget, if there is one, after recorded and pending experiments."""
        return None if self.budget is None else self.budget - self.spent - sum(e.cost for e in self._pending)

    @property
    def finished(self) -> bool:
        """Whether the budget no longer allows any experiment."""
        return self.remaining is not None and not affordable(self._offered, self.remaining)

    def __repr__(self) -> str:
        budget = "" if self.budget is None else f" of {self.budget:g}"
        return (
            f"Campaign({len(self._data)} rows, {len(self._history)} experiment(s) recorded, "
            f"{len(self._pending)} pending, {self.spent:g}{budget} spent)"
        )

    def __getstate__(self) -> Plain:
        keep_prices = self._prices is not None and not any(map(callable, self._prices))
        return stamped(
            {
                "causal_model": self._model,
                "data": frame_to_plain(self._data),
                "was_set": self._was_set,
                "offered": [asdict(experiment) for experiment in self._offered],
                "pending": [asdict(experiment) for experiment in self._pending],
                "prices": self._prices if keep_prices else None,
                "yardstick": asdict(self._yardstick),
                "history": self._history,
                "refused": [(intervention, frame_to_plain(rows)) for intervention, rows in self.refused],
                "values": {name: getattr(self, attribute) for name, attribute in _STORED_AS_THEY_ARE.items()},
            }
        )

    def __setstate__(self, state: Plain) -> None:
        require_known_format(state, "Campaign")
        self._model, self._was_set, self._prices = state["causal_model"], state["was_set"], state["prices"]
        self._data, self._history = frame_from_plain(state["data"]), state["history"]
        self._offered = [Experiment(**fields) for fields in state["offered"]]
        self._pending = [Experiment(**fields) for fields in state["pending"]]
        self._yardstick = Yardstick(**state["yardstick"])
        self.refused = [(intervention, frame_from_plain(rows)) for intervention, rows in state["refused"]]
        for name, attribute in _STORED_AS_THEY_ARE.items():
            setattr(self, attribute, state["values"][name])

    def _design(self) -> Design:
        seed = (self._seed + len(self._history)) % 2**31
        options = self._exploration, self._num_samples, seed, self._n_jobs
        return Design(self.causal_model, self._yardstick, self._offered, self._pending, *options)

    def _priced(self, intervention: Intervention, rows: int, cost: float | None) -> Experiment:
        if cost is not None:
            return Experiment(intervention, rows, amount(cost, "cost", allow_zero=True))
        for experiment in self._offered:
            if experiment.intervention == intervention:
                return replace(experiment, rows=rows)
        if self._prices is None:
            raise ValueError(
                f"{intervention} is not a candidate, and a stored campaign keeps no cost function. Pass its `cost`."
            )
        return priced(intervention, rows, *self._prices)

    def _learn(self, results: list[tuple[Mapping[Any, Any], pd.DataFrame]], costs: list[float | None]) -> None:
        if not all(map(_is_pair, results)):
            raise ValueError("Each result must be a pair (intervention, rows).")
        if not results or len(costs) != len(results):
            raise ValueError(
                f"Expected at least one result and a cost for each, but got {len(results)} and {len(costs)}."
            )
        model, pending, spend = self.causal_model, list(self._pending), self.spent
        frames, masks, lines = [self._data], [self._was_set], []
        for (given, rows), cost in zip(results, costs, strict=True):
            (intervention,) = read_candidates(model, [given])
            frame = read_rows(model, intervention, rows, self.tolerance)
            started = _take(pending, intervention)
            if started is None or cost is not None:
                started = self._priced(intervention, len(frame), cost)
            price = replace(started, rows=len(frame)).cost
            spend += price
            lines.append([intervention, len(frame), price, spend, *score_rows(model, intervention, frame)])
            frames.append(frame)
            masks.append(np.tile([node in intervention for node in frame.columns], (len(frame), 1)))
        data, was_set = pd.concat(frames, ignore_index=True), np.vstack(masks)
        taught = [
            node
            for node, mask in zip(data.columns, was_set.T, strict=True)
            if training_rows(model, node, data, mask)[len(self._data) :].any()
        ]
        intervened = pd.DataFrame(was_set, columns=data.columns)
        if taught:
            refit(model, data, intervened=intervened, n_jobs=self._n_jobs, nodes=taught)
            self._fingerprint = fingerprint(model)
        before = self._history[-1]["risk"] if self._history else self._first_risk
        change = [before, float(self.risk().sum())]
        self._data, self._was_set, self._pending = data, was_set, pending
        self._history = self._history + [dict(zip(_HISTORY_COLUMNS, line + change, strict=True)) for line in lines]


_STORED_AS_THEY_ARE = {
    "budget": "budget",
    "tolerance": "_tolerance",
    "fingerprint": "_fingerprint",
    "exploration": "_exploration",
    "num_samples": "_num_samples",
    "n_jobs": "_n_jobs",
    "seed": "_seed",
    "first_risk": "_first_risk",
}


def _is_pair(entry: object) -> bool:
    return isinstance(entry, tuple | list) and len(entry) == 2


def _take(pending: list[Experiment], intervention: Intervention) -> Experiment | None:
    """Remove and return the oldest pending experiment with this intervention."""
    matches = [index for index, experiment in enumerate(pending) if experiment.intervention == intervention]
    return pending.pop(matches[0]) if matches else None
