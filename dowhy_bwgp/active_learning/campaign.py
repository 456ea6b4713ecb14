"""The loop of an experimenter: suggest, run, record, and again."""

import copy
import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import replace
from functools import partial, wraps
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

import numpy as np
import pandas as pd
from dowhy.gcm import ProbabilisticCausalModel

from dowhy_bwgp.active_learning.candidates import (
    Candidates,
    Experiment,
    ExperimentCost,
    Sizes,
    list_candidates,
    offer,
    priced,
    read_candidates,
    read_pending,
)
from dowhy_bwgp.active_learning.choice import ExperimentChoice, affordable, check_options
from dowhy_bwgp.active_learning.records.failures import all_given_up, failure_table, teaching_chances, warn_of_failures
from dowhy_bwgp.active_learning.records.ledger import HISTORY_COLUMNS, Ledger
from dowhy_bwgp.active_learning.records.refusals import collect_results, kept, storable_refusal
from dowhy_bwgp.active_learning.records.rows import Tolerance, read_costs, read_rows, read_tolerances, score_rows
from dowhy_bwgp.active_learning.records.stored_model import (
    fingerprint,
    is_fitted_as_noted,
    model_from_stored,
    model_to_stored,
)
from dowhy_bwgp.active_learning.risk.api import risks
from dowhy_bwgp.active_learning.risk.yardstick import RiskDomains, make_yardstick
from dowhy_bwgp.checks import ArgumentTypeError, check_amount, require_causal_model
from dowhy_bwgp.graph.fitting import fit, fit_nodes, read_intervened, training_rows
from dowhy_bwgp.graph.interventions import Intervention, InterventionReader
from dowhy_bwgp.graph.rollback import all_or_nothing, lock_of
from dowhy_bwgp.graph.tables import presented, read_frame, read_table
from dowhy_bwgp.graph.tasks import next_seed
from dowhy_bwgp.storage import Plain, from_stored, to_stored

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_STORED = "ledger offered yardstick budget tolerance exploration num_samples n_jobs seed first_risk".split()  # noqa: SIM905
_KEPT = "Nothing was recorded; the rows are kept in `campaign.refused`."


_P = ParamSpec("_P")
_T = TypeVar("_T")


def _all_or_nothing(method: Callable[Concatenate["Campaign", _P], _T]) -> Callable[Concatenate["Campaign", _P], _T]:
    """Keep other threads waiting, and put the model and the ledger back unless the method finishes."""

    @wraps(method)
    def guarded(self: "Campaign", /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
        with lock_of(self._model):
            ledger = self._ledger
            try:
                return all_or_nothing(self._model, partial(method, self, *args, **kwargs))
            except BaseException:
                self._ledger = ledger
                raise

    return guarded


class Campaign:
    """A series of experiments on one causal model, which is fitted now and refitted in place after each of them.

    Π and α are fixed at the start, so that the history keeps one yardstick. A campaign survives ``pickle``,
    ``joblib.dump`` and ``deepcopy`` with the same next suggestion. Functions are not stored, only the prices and sizes
    that they gave the candidates. A call that is refused or interrupted leaves the campaign and the model as they were,
    and threads that share a campaign take turns.

    Args:
        causal_model: A model with a mechanism on every node.
        data: The rows at hand.
        candidates: The interventions on offer. These and the arguments not listed here are those of
            `suggest_interventions`.
        intervened: Which cells of ``data`` were set, as for `dowhy_bwgp.fit`.
        budget: The most to spend in all.
        tolerance: How far a recorded value may be from its setting, in its own units: one number, or one for each
            node. By default 1% of the span of the node's data and candidates, and 0 for a node declared discrete.

    Attributes:
        refused: The ``(intervention, rows)`` pairs of each call to `record` that failed, so that no rows are lost.
    """

    def __init__(
        self,
        causal_model: ProbabilisticCausalModel,
        data: pd.DataFrame,
        candidates: Candidates,
        *,
        intervened: pd.DataFrame | None = None,
        cost: ExperimentCost | None = None,
        domains: RiskDomains | None = None,
        weights: Mapping[Any, float] | None = None,
        target: Hashable | None = None,
        rows: Sizes = 1,
        row_cost: ExperimentCost = 0.0,
        budget: float | None = None,
        tolerance: Tolerance | None = None,
        exploration: float = 1.0,
        num_samples: int | None = None,
        n_jobs: int | None = None,
    ) -> None:
        require_causal_model(causal_model)
        check_options(exploration, num_samples, n_jobs)
        self._budget = None if budget is None else check_amount("budget", budget)
        self._model, self._exploration = causal_model, float(exploration)
        self._num_samples, self._n_jobs = (None if count is None else int(count) for count in (num_samples, n_jobs))
        self.refused: list[tuple[Any, Any]] = []
        data = read_table(data, "data")
        candidates = list_candidates(causal_model, candidates)

        def begin() -> None:
            # Only a fit tells the kinds of columns whose mechanisms were set by hand.
            fit(causal_model, data, intervened=intervened, n_jobs=n_jobs)
            interventions = read_candidates(causal_model, candidates)
            self._offered = tuple(offer(interventions, rows, cost, row_cost))
            self._prices: tuple[ExperimentCost | None, ExperimentCost] | None = (cost, row_cost)
            frame = read_frame(causal_model, data, argument="data", allow_missing=True).reset_index(drop=True)
            masks = read_intervened(causal_model, data, intervened)
            self._ledger = Ledger(frame, np.column_stack([masks[node] for node in frame]), fingerprint(causal_model))
            self._tolerance = read_tolerances(causal_model, tolerance, frame, interventions)
            self._yardstick = make_yardstick(causal_model, interventions, domains, weights, target)
            self._first_risk = float(self.risk().sum())
            self._seed = next_seed()

        with lock_of(causal_model):
            all_or_nothing(causal_model, begin)

    @_all_or_nothing
    def suggest(self, batch_size: int | None = None) -> pd.DataFrame:
        """Rank the candidates that the budget allows, or choose a batch of them, as `suggest_interventions` does.

        Each node's gain is scaled by the chance that a row will hold it, judged from the runs that have failed. The
        lowest of these is the ``success_chance``, which is 0 where the campaign has given up. The answer stays the same
        until something is recorded, started or cancelled.
        """
        return self._choice().suggest(batch_size, self.remaining, "auto")

    @_all_or_nothing
    def plan(self, budget: float | None = None) -> pd.DataFrame:
        """Return the run sheet of `plan` for ``budget``, but for no more than what the campaign has left."""
        limits = [] if budget is None else [check_amount("budget", budget)]
        if self.remaining is not None:
            limits.append(self.remaining)
        if not limits:
            raise ValueError("A plan needs a budget. Pass one here, or give the campaign one.")
        return self._choice().run_sheet(min(limits))

    @_all_or_nothing
    def start(self, intervention: Mapping[Any, Any], rows: int | None = None, *, cost: float | None = None) -> None:
        """Mark an experiment as running: suggestions count on its rows, and its cost is held back from the budget."""
        (running,) = read_pending(self.causal_model, [(intervention, rows)], self._offered)
        started = self._priced(running.intervention, running.rows, cost)
        self._ledger = replace(self._ledger, pending=(*self._ledger.pending, started))

    @_all_or_nothing
    def cancel(self, intervention: Mapping[Any, Any]) -> None:
        """Forget a running experiment."""
        checked = InterventionReader(self.causal_model)(intervention)
        self._ledger, cancelled = self._ledger.without_pending(checked)
        if cancelled is None:
            raise ValueError(f"{checked} is not pending. The pending experiments are {self.pending}.")

    def record(self, intervention: Mapping[Any, Any], rows: pd.DataFrame, *, cost: float | None = None) -> None:
        """Learn from the rows of one experiment, starting from the present fit.

        If the rows do not match the intervention, or anything else fails, the campaign and its model stay as they
        were, and the rows are kept in ``refused``. Record a run that failed with its outcomes missing: it is paid for,
        a warning says so, and suggestions keep away from where runs fail.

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
        entries: list[Any] = []
        try:
            # A generator may run the experiments as it goes, so it is read before other threads are made to wait.
            collect_results(results, entries)
            self._learn(entries, read_costs(costs, len(entries)))
        except BaseException as error:
            self.refused.extend([kept(entry) for entry in entries])
            if type(error) in (ValueError, TypeError, ArgumentTypeError):
                raise type(error)(f"{error} {_KEPT}") from error
            raise

    @_all_or_nothing
    def risk(self) -> pd.Series:
        """Return `expected_risk` for the model as it is now, by the campaign's yardstick."""
        return risks(self.causal_model, self._yardstick, self._exploration)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Plot the expected risk against the spend, and mark the experiments that failed or came as a surprise."""
        from dowhy_bwgp.plots.campaign import plot_campaign

        with lock_of(self._model):
            history, failed_steps = self.history, self.failures.index
        return plot_campaign(self._first_risk, history, failed_steps, ax)

    @property
    def causal_model(self) -> ProbabilisticCausalModel:
        """The model, fitted to all rows so far. If something else has fitted it since, it is first fitted again."""
        if not is_fitted_as_noted(self._model, self._ledger.fingerprint):
            self._fit_again()
        return self._model

    @property
    def budget(self) -> float | None:
        """The most to spend in all, or None. It can be changed."""
        return self._budget

    @budget.setter
    def budget(self, budget: float | None) -> None:
        self._budget = None if budget in (None, math.inf) else check_amount("budget", budget, allow_zero=True)

    @property
    def tolerance(self) -> dict[Hashable, float]:
        """The tolerance of each numeric node. Assign one number for all, or a mapping for the nodes to change."""
        return self._tolerance

    @tolerance.setter
    def tolerance(self, tolerance: Tolerance) -> None:
        with lock_of(self._model):
            given = {**self._tolerance, **tolerance} if isinstance(tolerance, Mapping) else tolerance
            interventions = [experiment.intervention for experiment in self._offered]
            self._tolerance = read_tolerances(self._model, given, self._ledger.data, interventions)

    @property
    def history(self) -> pd.DataFrame:
        """A line for each recorded experiment.

        It holds the ``intervention``, its ``rows`` and ``cost``, and the running ``spend``. ``log_score`` (the log
        density of a row) and ``coverage`` (of the 90% intervals) tell how well the rows were predicted before they
        were learnt. ``risk_before`` and ``risk`` are the total risks on either side of the refit.
        """
        lines = copy.deepcopy(list(self._ledger.history))
        return pd.DataFrame(lines, index=pd.RangeIndex(1, len(lines) + 1, name="step"), columns=HISTORY_COLUMNS)

    @property
    def failures(self) -> pd.DataFrame:
        """The steps of `history` with rows that lack an outcome.

        Each has its ``intervention``, ``rows``, ``failed_rows`` and ``cost``, and the nodes left ``untaught`` by those
        rows because their own value or a parent's is missing. Only nodes that carry risk count.
        """
        return failure_table(self._model, self._ledger, list(self._yardstick.weights))

    @property
    def data(self) -> pd.DataFrame:
        """The graph's columns of all rows so far, in the order of their arrival."""
        return presented(self._model, self._ledger.data.copy())

    @property
    def intervened(self) -> pd.DataFrame:
        """Which cells of `data` were set."""
        return self._ledger.intervened

    @property
    def pending(self) -> list[tuple[Intervention, int]]:
        """The experiments that are running, with their numbers of rows."""
        return [(dict(experiment.intervention), experiment.rows) for experiment in self._ledger.pending]

    @property
    def spent(self) -> float:
        """The cost of the recorded experiments."""
        return self._ledger.spent

    @property
    def remaining(self) -> float | None:
        """What is left of the budget, if there is one, after recorded and pending experiments."""
        return self._ledger.remaining(self._budget)

    @property
    def finished(self) -> bool:
        """Whether the budget no longer allows any experiment, or the campaign has given up on all that it allows."""
        ledger = self._ledger
        remaining = ledger.remaining(self._budget)
        within = affordable(self._offered, math.inf if remaining is None else remaining)
        return not within or all_given_up(teaching_chances(self._model, ledger, list(self._yardstick.weights), within))

    def __repr__(self) -> str:
        ledger, budget = self._ledger, "" if self._budget is None else f" of {self._budget:g}"
        failed = f"{num_failed} with failed rows, " if (num_failed := len(self.failures)) else ""
        return (
            f"Campaign({len(ledger.data)} rows, {len(ledger.history)} experiment(s) recorded, {failed}"
            f"{len(ledger.pending)} pending, {ledger.spent:g}{budget} spent)"
        )

    def __getstate__(self) -> Plain:
        with lock_of(self._model):
            return to_stored(
                **{name: getattr(self, f"_{name}") for name in _STORED},
                model=model_to_stored(self._model),
                prices=None if any(map(callable, self._prices or ())) else self._prices,
                refused=tuple(map(storable_refusal, list(self.refused))),
            )

    def __setstate__(self, state: Plain) -> None:
        parts = from_stored(state, "campaign")
        vars(self).update({f"_{name}": parts[name] for name in _STORED})
        self._model, self._prices = model_from_stored(parts["model"]), parts["prices"]
        self.refused = list(parts["refused"])

    @_all_or_nothing
    def _fit_again(self) -> None:
        # The other fit may have been that of a thread halfway through recording.
        ledger = self._ledger
        if not is_fitted_as_noted(self._model, ledger.fingerprint):
            fit(self._model, ledger.data, intervened=ledger.intervened, n_jobs=self._n_jobs)
            self._ledger = replace(ledger, fingerprint=fingerprint(self._model))

    def _choice(self) -> ExperimentChoice:
        model, ledger = self.causal_model, self._ledger
        seed = (self._seed + len(ledger.history)) % 2**31
        options = self._exploration, self._num_samples, seed, self._n_jobs
        chances = partial(teaching_chances, model, ledger, list(self._yardstick.weights))
        return ExperimentChoice(model, self._yardstick, self._offered, ledger.pending, *options, chances)

    def _priced(self, intervention: Intervention, rows: int, cost: float | None) -> Experiment:
        if cost is not None:
            return Experiment(intervention, rows, check_amount("cost", cost, allow_zero=True))
        for experiment in self._offered:
            if experiment.intervention == intervention:
                return replace(experiment, rows=rows)
        if self._prices is None:
            raise ValueError(
                f"{intervention} is not a candidate, and a stored campaign keeps no cost function. Pass its `cost`."
            )
        return priced(intervention, rows, *self._prices)

    @_all_or_nothing
    def _learn(self, results: list[tuple[Mapping[Any, Any], pd.DataFrame]], costs: list[float | None]) -> None:
        model = self.causal_model
        ledger = before = self._ledger
        for (given, rows), cost in zip(results, costs, strict=True):
            intervention = InterventionReader(model)(given, allow_new_labels=True)
            frame = read_rows(model, intervention, rows, self._tolerance)
            ledger, started = ledger.without_pending(intervention)
            if started is None or cost is not None:
                started = self._priced(intervention, len(frame), cost)
            ledger = ledger.with_rows(replace(started, rows=len(frame)), frame, *score_rows(model, intervention, frame))
        taught = [
            node
            for node, mask in zip(ledger.data.columns, ledger.was_set.T, strict=True)
            if training_rows(model, node, ledger.data, mask)[len(before.data) :].any()
        ]
        if taught:
            fit_nodes(model, ledger.data, ledger.intervened, self._n_jobs, refitted=taught)
        risk_before = before.history[-1]["risk"] if before.history else self._first_risk
        ledger = ledger.with_risks(risk_before, float(risks(model, self._yardstick, self._exploration).sum()))
        warn_of_failures(model, ledger, list(self._yardstick.weights), self._offered, after_step=len(before.history))
        self._ledger = replace(ledger, fingerprint=fingerprint(model))
