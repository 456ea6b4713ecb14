"""The loop of an experimenter: suggest, run, record, and again."""

import math
import os
import warnings
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import replace
from functools import partial, wraps
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

import pandas as pd
from dowhy.gcm import ProbabilisticCausalModel
from dowhy.gcm.causal_models import CAUSAL_MECHANISM

from dowhy_bwgp.active_learning.candidates import (
    Candidates,
    ExperimentCost,
    Sizes,
    list_candidates,
    read_candidates,
    read_pending,
)
from dowhy_bwgp.active_learning.choice import ExperimentChoice, affordable
from dowhy_bwgp.active_learning.goals import (
    Goal,
    LearnEffect,
    Maximize,
    Minimize,
    check_goal,
    storable_goal,
    subject_of,
)
from dowhy_bwgp.active_learning.objective import Effort
from dowhy_bwgp.active_learning.records.assignment import first_ledger
from dowhy_bwgp.active_learning.records.entries import corrected, failed_entry, likely_slips, new_entries
from dowhy_bwgp.active_learning.records.failures import all_given_up
from dowhy_bwgp.active_learning.records.ledger import Ledger, outdated
from dowhy_bwgp.active_learning.records.progress import Progress
from dowhy_bwgp.active_learning.records.refusals import collect_results, kept, storable_refusal
from dowhy_bwgp.active_learning.records.rows import Tolerance, read_costs
from dowhy_bwgp.active_learning.records.stored_model import (
    fingerprint,
    is_fitted_as_noted,
    model_from_stored,
    model_to_stored,
    write_atomically,
)
from dowhy_bwgp.active_learning.records.surprises import far_settings
from dowhy_bwgp.active_learning.records.terms import PriceList, Terms, plain_copy
from dowhy_bwgp.active_learning.records.views import LentFrame, ListedCandidates, ReadOnlyDict
from dowhy_bwgp.active_learning.records.waiting import awaited, stalls
from dowhy_bwgp.active_learning.regret import Regret
from dowhy_bwgp.active_learning.risk.objective import MechanismRisk
from dowhy_bwgp.active_learning.risk.yardstick import RiskDomains
from dowhy_bwgp.checks import ArgumentTypeError, check_amount, check_probability, require_causal_model
from dowhy_bwgp.graph.interventions import Intervention, InterventionReader, shown
from dowhy_bwgp.graph.rollback import all_or_nothing, lock_of
from dowhy_bwgp.graph.tables import presented
from dowhy_bwgp.graph.tasks import next_seed
from dowhy_bwgp.storage import Plain, from_stored, to_stored

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_EARLIER_SLIP = "If the slip is in an earlier row of `campaign.data`, use `campaign.correct` first. "
_KEPT = "Nothing was recorded; the rows are kept in `campaign.refused`."


_P = ParamSpec("_P")
_T = TypeVar("_T")


def _all_or_nothing(method: Callable[Concatenate["Campaign", _P], _T]) -> Callable[Concatenate["Campaign", _P], _T]:
    """Keep other threads waiting, and put the model and the campaign back unless the method finishes."""

    @wraps(method)
    def guarded(self: "Campaign", /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
        with lock_of(self._model):
            before = self._progress
            try:
                return all_or_nothing(self._model, partial(method, self, *args, **kwargs))
            except BaseException:
                self._progress = before
                raise

    return guarded


class Campaign:
    """A series of experiments on one causal model, which is fitted now and refitted in place after each of them.

    It is a log, from which all else follows, so any entry can be corrected or removed. It survives `save`, ``pickle``
    and ``deepcopy`` with the same next suggestion. Cost and size functions are not stored, only what they gave the
    candidates. A call that is refused or interrupted leaves the campaign and the model as they were, and threads that
    share a campaign take turns.

    Args:
        causal_model: The model. A node without a mechanism gets one, which is revised as rows come in.
        data: The rows at hand, or None. Suggestions then fill the space until there are enough for a fit.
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
        data: pd.DataFrame | None,
        candidates: Candidates,
        *,
        goal: Goal | None = None,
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
        check_goal(causal_model, goal)
        effort = Effort(exploration, num_samples, 0, n_jobs)
        self._model, self._budget = causal_model, None if budget is None else check_amount("budget", budget)
        self._lent: LentFrame | None = None
        self.refused: list[tuple[Any, Any]] = []
        listed = list_candidates(causal_model, candidates)
        assigned = tuple(node for node, own in causal_model.graph.nodes.items() if CAUSAL_MECHANISM not in own)
        domains, weights, tolerance = map(plain_copy, (domains, weights, tolerance))

        def begin() -> None:
            ledger = first_ledger(causal_model, data, intervened, assigned, listed, n_jobs)
            price_list = PriceList.of(read_candidates(causal_model, listed), rows, cost, row_cost)
            seeded = replace(effort, seed=next_seed())
            terms = Terms(price_list, goal, domains, weights, target, tolerance, seeded, assigned)
            self._progress = Progress(causal_model, terms, ledger, fingerprint(causal_model))
            self._progress.check()

        with lock_of(causal_model):
            all_or_nothing(causal_model, begin)

    @_all_or_nothing
    def suggest(self, batch_size: int | None = None) -> pd.DataFrame:
        """Rank the candidates that the budget allows, or choose a batch of them, as `suggest_interventions` does.

        Each node's gain is scaled by the chance that a row will hold it, judged from the runs that have failed. The
        lowest of these is the ``success_chance``, which is 0 where the campaign has given up. The answer stays the same
        until the campaign changes. Until there is a fit, ``.attrs["method"]`` is ``"space filling"``.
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
    def best(self, level: float = 0.95) -> pd.DataFrame:
        """Return the leading candidates for a `Maximize` or `Minimize` goal, best first.

        Each has its ``intervention``, the goal's expected value as a ``mean`` from ``lower`` to ``upper``, and the
        ``probability_best``. Under bounds it also has a ``probability_feasible``, which counts in the order.
        Candidates at which runs are no longer expected to give an outcome are left out.
        """
        self._check_lent()
        if not isinstance(self.goal, Maximize | Minimize):
            raise ValueError(f"best() needs a goal of Maximize or Minimize, but `campaign.goal` is {self.goal}.")
        if not isinstance(objective := (progress := self._fitted()).objective, Regret):
            raise RuntimeError(f"No setting leads yet, and the campaign is filling the space: {awaited(progress)}.")
        table = objective.table(check_probability("level", level))
        if "probability_feasible" in table and not table["probability_feasible"].any():
            warnings.warn(
                "No candidate is expected to keep the goal's bounds, so the nearest come first.", stacklevel=5
            )
        return table

    @_all_or_nothing
    def start(self, intervention: Mapping[Any, Any], rows: int | None = None, *, cost: float | None = None) -> None:
        """Mark an experiment as running: suggestions count on its rows, and its cost is held back from the budget."""
        (running,) = read_pending(self.causal_model, [(intervention, rows)], self._price_list.offered)
        started = self._price_list.priced(running.intervention, running.rows, cost)
        self._progress = self._progress.noting(replace(self._ledger, pending=(*self._ledger.pending, started)))

    @_all_or_nothing
    def cancel(self, intervention: Mapping[Any, Any]) -> None:
        """Forget a running experiment."""
        checked = InterventionReader(self.causal_model)(intervention, allow_new_labels=True)
        ledger, cancelled = self._ledger.without_pending(checked)
        if cancelled is None:
            raise ValueError(f"{checked} is not pending. The pending experiments are {self.pending}.")
        self._progress = self._progress.noting(ledger)

    def record(self, intervention: Mapping[Any, Any], rows: pd.DataFrame, *, cost: float | None = None) -> None:
        """Learn from the rows of one experiment, starting from the present fit.

        If the rows do not match the intervention, or anything else fails, the campaign and its model stay as they
        were, and the rows are kept in ``refused``. A setting far outside the candidates, and an outcome far from what
        the model expected, are recorded with a warning.

        Args:
            intervention: What was set. It need not be one of the candidates.
            rows: The measurements. Leave out the column of a node that was not measured, or that was set to one
                value. An outcome that is there but missing counts as a failure.
            cost: What the experiment really cost, if not its listed price.
        """
        self._record([(intervention, rows)], [cost])

    def record_batch(
        self, results: Iterable[tuple[Mapping[Any, Any], pd.DataFrame]], *, costs: Iterable[float | None] | None = None
    ) -> None:
        """`record` several ``(intervention, rows)`` pairs with one refit: either all of them, or none."""
        self._record(results, costs)

    @_all_or_nothing
    def record_failure(self, intervention: Mapping[Any, Any], *, cost: float | None = None) -> None:
        """Note a run that gave no rows, so that suggestions keep away from where runs fail.

        It is paid for at its listed price, unless there is a ``cost``, which may be 0.
        """
        entry, ledger = failed_entry(progress := self._current(), intervention, cost)
        self._progress = progress.noting(ledger).after([entry])

    def correct(
        self,
        experiment: int,
        rows: pd.DataFrame | None = None,
        *,
        intervention: Mapping[Any, Any] | None = None,
        cost: float | None = None,
    ) -> None:
        """Replace the rows, the intervention or the cost of the ``experiment`` with this label in `history`.

        The model is fitted afresh, so it keeps no trace of what was wrong.
        """
        if rows is None and intervention is None and cost is None:
            raise ValueError("There is nothing to correct. Pass the right rows, intervention or cost.")
        for message in self._correct(experiment, rows, intervention, cost):
            warnings.warn(message, stacklevel=2)

    @_all_or_nothing
    def remove(self, experiment: int) -> pd.DataFrame:
        """Take out the ``experiment`` with this label in `history`, with its cost, and return its rows."""
        entry = self._ledger.entry(experiment)
        rows = presented(self._model, entry.data.copy())
        self._progress = Progress(self._model, self._terms, self._ledger.edited(entry, None)).fitted()
        return rows

    @_all_or_nothing
    def offer(
        self,
        candidates: Candidates,
        *,
        cost: ExperimentCost | None = None,
        rows: Sizes = 1,
        row_cost: ExperimentCost = 0.0,
    ) -> None:
        """Replace the candidates along with their prices and sizes. Assigning to `candidates` keeps those rules."""
        self._offer(candidates, lambda checked: PriceList.of(checked, rows, cost, row_cost))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the campaign for ``joblib.load``. A crash leaves either the old file or the new one, whole."""
        with lock_of(self._model):
            write_atomically(self, path)

    @_all_or_nothing
    def risk(self) -> pd.Series:
        """Return `expected_risk` for the model as it is now, by the campaign's yardstick."""
        return MechanismRisk(self._model, self._fitted().yardstick, self._terms.effort).by_node()

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Plot the goal's estimate, or else the risk, against the spend, and mark failures and surprises."""
        from dowhy_bwgp.plots.campaign import plot_campaign

        with lock_of(self._model):
            history, failed_steps = self.history, self.failures.index
            first_risk = history["risk_before"].iloc[0] if len(history) else self._current().standing["risk"]
        return plot_campaign(first_risk, history, failed_steps, subject_of(self.goal), ax)

    @property
    def causal_model(self) -> ProbabilisticCausalModel:
        """The model, fitted to all rows so far. If something else has fitted it since, it is first fitted again."""
        return self._current().model

    @property
    def goal(self) -> Goal | None:
        """What the experiments are for. It can be changed, and the history's figures then follow."""
        return self._terms.goal

    @goal.setter
    @_all_or_nothing
    def goal(self, goal: Goal | None) -> None:
        check_goal(self._model, goal)
        noted, ledger = self._current().fingerprint, replace(self._ledger, entries=outdated(self._ledger.entries))
        if goal != self.goal:
            self._progress = Progress(self._model, replace(self._terms, goal=goal), ledger, noted)
            self._progress.check()

    @property
    def candidates(self) -> list[Intervention]:
        """The interventions on offer. Assign others to replace them."""
        return ListedCandidates(map(ReadOnlyDict, shown(self._model, self._price_list.candidates)))

    @candidates.setter
    @_all_or_nothing
    def candidates(self, candidates: Candidates) -> None:
        self._offer(candidates, self._price_list.with_candidates)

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
        return ReadOnlyDict(self._progress.tolerances())

    @tolerance.setter
    @_all_or_nothing
    def tolerance(self, tolerance: Tolerance) -> None:
        earlier = {} if self._terms.tolerance is None else self._terms.tolerance
        if isinstance(tolerance, Mapping):
            tolerance = {**(earlier if isinstance(earlier, Mapping) else self.tolerance), **tolerance}
        self._progress = Progress(
            self._model, replace(self._terms, tolerance=tolerance), self._ledger, self._progress.fingerprint
        )
        self._progress.tolerances()

    @property
    @_all_or_nothing
    def history(self) -> pd.DataFrame:
        """A line for each recorded experiment.

        It holds the ``intervention``, its ``rows`` and ``cost``, and the running ``spend``. ``log_score`` (the log
        density of a row) and ``coverage`` (of the 90% intervals) tell how well the rows were predicted before they
        were learnt. ``risk_before`` and ``risk`` are the goal's risks on either side of the refit. Under a goal,
        ``estimate``, ``lower`` and ``upper`` give the best candidate's value, or the effect, with its 95% interval.

        After an edit, the next call takes one refit for each step from that one on.
        """
        if any(entry.figures is None for entry in self._ledger.entries):
            self._progress = (progress := self._current()).noting(progress.replayed())
        history = self._ledger.history()
        return history.assign(
            intervention=pd.Series(shown(self._model, history["intervention"]), history.index, object)
        )

    @property
    def failures(self) -> pd.DataFrame:
        """The steps of `history` that gave no rows, or rows that lack an outcome.

        Each has its ``intervention``, ``rows``, ``failed_rows`` and ``cost``, and the nodes left ``untaught`` by those
        rows because their own value or a parent's is missing. Only nodes that carry risk count, or under a goal
        its own nodes and their causes.
        """
        return self._progress.failures.table()

    @property
    def data(self) -> pd.DataFrame:
        """The graph's columns of all rows so far, in the order of their arrival. It is read-only."""
        self._check_lent()
        self._lent = lent = LentFrame(presented(self._model, self._ledger.data))
        return lent.frame

    @property
    def intervened(self) -> pd.DataFrame:
        """Which cells of `data` were set."""
        return self._ledger.intervened.copy()

    @property
    def pending(self) -> list[tuple[Intervention, int]]:
        """The experiments that are running, with their numbers of rows."""
        return [(shown(self._model, [own.intervention])[0], own.rows) for own in self._ledger.pending]

    @property
    def spent(self) -> float:
        """The cost of the recorded experiments."""
        return self._ledger.spent

    @property
    def remaining(self) -> float | None:
        """What is left of the budget, if there is one, after recorded and pending experiments."""
        return self._ledger.remaining(self._budget)

    @property
    @_all_or_nothing
    def finished(self) -> bool:
        """Whether the budget allows no experiment that has not been given up, or an effect is as narrow as wanted."""
        remaining, goal = self.remaining, self.goal
        within = affordable(self._price_list.offered, math.inf if remaining is None else remaining)
        if not within or all_given_up(self._progress.failures.chances(within)):
            return True
        if isinstance(goal, LearnEffect) and goal.width and "upper" in (standing := self._current().standing):
            return bool(standing["upper"] - standing["lower"] <= goal.width)
        return False

    def __repr__(self) -> str:
        progress, budget = self._progress, "" if self._budget is None else f" of {self._budget:g}"
        ledger, goal = progress.ledger, "" if self.goal is None else f"{self.goal}, "
        failed = f"{num_failed} with failed rows, " if (num_failed := len(progress.failures.table())) else ""
        waiting = f", filling the space: {awaited(progress)}" if progress.lacking or progress.is_flat else ""
        return (
            f"Campaign({goal}{len(ledger.data)} rows, {len(ledger.entries)} experiment(s) recorded, {failed}"
            f"{len(ledger.pending)} pending, {ledger.spent:g}{budget} spent{waiting})"
        )

    def __getstate__(self) -> Plain:
        with lock_of(self._model):
            return to_stored(
                model=model_to_stored(self._model),
                terms=replace(self._terms, price_list=self._price_list.storable(), goal=storable_goal(self.goal)),
                ledger=self._ledger,
                fingerprint=self._progress.fingerprint,
                budget=self._budget,
                refused=tuple(map(storable_refusal, list(self.refused))),
            )

    def __setstate__(self, state: Plain) -> None:
        parts = from_stored(state, "campaign")
        self._model, self._budget, self._lent = model_from_stored(parts["model"]), parts["budget"], None
        self._progress = Progress(self._model, parts["terms"], parts["ledger"], parts["fingerprint"])
        self.refused = list(parts["refused"])

    @property
    def _ledger(self) -> Ledger:
        return self._progress.ledger

    @property
    def _terms(self) -> Terms:
        return self._progress.terms

    @property
    def _price_list(self) -> PriceList:
        return self._terms.price_list

    def _current(self) -> Progress:
        if not is_fitted_as_noted(self._model, self._progress.fingerprint):
            self._fit_again()
        return self._progress

    def _fitted(self) -> Progress:
        if (progress := self._current()).lacking:
            raise RuntimeError(
                f"The campaign has too few rows for a fit, and is filling the space: {awaited(progress)}."
            )
        return progress

    @_all_or_nothing
    def _fit_again(self) -> None:
        # The other fit may have been that of a thread halfway through recording.
        if not is_fitted_as_noted(self._model, self._progress.fingerprint):
            self._progress = self._progress.fitted()

    def _check_lent(self) -> None:
        lent, self._lent = self._lent, None
        if lent:
            lent.check()

    def _choice(self) -> ExperimentChoice:
        self._check_lent()
        return self._current().choice()

    def _offer(self, candidates: Candidates, price: Callable[[list[Intervention]], PriceList]) -> None:
        self._progress = self._current().offering(list_candidates(self._model, candidates), price)
        self._progress.check()

    def _record(self, results: Any, costs: Any) -> None:
        entries: list[Any] = []
        try:
            # A generator may run the experiments as it goes, so it is read before other threads are made to wait.
            collect_results(results, entries)
            news = self._learn(entries, read_costs(costs, len(entries)))
        except BaseException as error:
            self.refused.extend([kept(entry) for entry in entries])
            if type(error) in (ValueError, TypeError, ArgumentTypeError):
                has_few_rows = self._progress.lacking and self._ledger.entries
                raise type(error)(f"{error} {_EARLIER_SLIP * bool(has_few_rows)}{_KEPT}") from error
            raise
        # Only now, so that a filter which raises cannot undo the recording.
        for message in news:
            warnings.warn(message, stacklevel=3)

    @_all_or_nothing
    def _learn(self, results: list[tuple[Mapping[Any, Any], pd.DataFrame]], costs: list[float | None]) -> list[str]:
        progress = self._current()
        entries, ledger = new_entries(progress, results, costs)
        news = likely_slips(progress, entries)
        self._progress = progress.noting(ledger).after(entries)
        return news + self._progress.failures.news(entries, self._price_list.offered) + stalls(self._progress, entries)

    @_all_or_nothing
    def _correct(
        self, step: int, rows: pd.DataFrame | None, given: Mapping[Any, Any] | None, cost: float | None
    ) -> list[str]:
        old = self._ledger.entry(step)
        new = corrected(self._current(), old, rows, given, cost)
        if rows is None and given is None:
            self._progress = self._progress.noting(self._ledger.repriced(old, new.experiment))
            return []
        self._progress = Progress(self._model, self._terms, self._ledger.edited(old, new)).fitted()
        offered, candidates = self._price_list.offered, self._price_list.candidates
        return [*far_settings(new, candidates), *self._progress.failures.news([new], offered)]
