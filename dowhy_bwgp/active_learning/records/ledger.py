"""All that a campaign has taken in, as one value that is replaced whole, so that no thread sees half a change."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from dowhy_bwgp.active_learning.candidates import Experiment
from dowhy_bwgp.arrays import Flags
from dowhy_bwgp.columns.column import listing
from dowhy_bwgp.graph.interventions import Intervention


@dataclass(frozen=True, eq=False)
class Entry:
    """One recorded experiment.

    Attributes:
        step: Its label, which stays when others are removed.
        batch: The step of the first experiment that was recorded in the same call.
        data: The graph's columns. A run that failed may have no rows.
        unmeasured: The nodes that came without a column, which is no failure.
        figures: Its line of the history, from ``log_score`` on. None once an edit has outdated them.
    """

    step: int
    batch: int
    experiment: Experiment
    data: pd.DataFrame
    unmeasured: tuple[Hashable, ...] = ()
    figures: dict[str, float] | None = None


@dataclass(frozen=True, eq=False)
class Ledger:
    """The rows at hand at the start, which of their cells were set, and the experiments. None is changed in place."""

    first: pd.DataFrame
    first_set: Flags
    entries: tuple[Entry, ...] = ()
    pending: tuple[Experiment, ...] = ()
    last_removed: int = 0

    @cached_property
    def data(self) -> pd.DataFrame:
        """The first rows, and then those of each experiment in turn."""
        frames = [own for own in (self.first, *(entry.data for entry in self.entries)) if len(own)]
        return pd.concat(frames, ignore_index=True) if frames else self.first

    @cached_property
    def intervened(self) -> pd.DataFrame:
        """Which cells of `data` were set."""
        nodes = self.first.columns
        masks = (
            np.tile([node in entry.experiment.intervention for node in nodes], (len(entry.data), 1))
            for entry in self.entries
        )
        return pd.DataFrame(np.vstack([self.first_set, *masks]), columns=nodes)

    @property
    def spent(self) -> float:
        """The cost of the recorded experiments."""
        return float(sum(entry.experiment.cost for entry in self.entries))

    @property
    def next_step(self) -> int:
        """The label of the next experiment. None is used twice, so that a repeated `remove` cannot hit another."""
        return max([self.last_removed, *(entry.step for entry in self.entries[-1:])]) + 1

    def remaining(self, budget: float | None) -> float | None:
        """What is left of a budget after recorded and pending experiments."""
        return None if budget is None else budget - self.spent - sum(running.cost for running in self.pending)

    def entry(self, step: object) -> Entry:
        """The experiment with this label."""
        for entry in self.entries:
            if pd.api.types.is_integer(step) and entry.step == step:
                return entry
        steps = listing((entry.step for entry in self.entries), limit=10) or "none"
        raise ValueError(
            f"There is no experiment {step!r}. It must be a label of `campaign.history`, which has {steps}."
        )

    def edited(self, old: Entry, new: Entry | None) -> "Ledger":
        """Replace an entry or take it out. That outdates the figures from its batch on."""
        ledger = self
        if new and new.experiment.intervention != old.experiment.intervention:
            ledger, _ = self.without_pending(new.experiment.intervention)
        entries = (own for entry in self.entries if (own := new if entry is old else entry))
        last_removed = max(self.last_removed, 0 if new else old.step)
        return replace(ledger, entries=outdated(entries, old.batch), last_removed=last_removed)

    def repriced(self, entry: Entry, experiment: Experiment) -> "Ledger":
        """Give an entry another cost, which no figure depends on."""
        entries = (replace(entry, experiment=experiment) if own is entry else own for own in self.entries)
        return replace(self, entries=tuple(entries))

    def without_pending(self, intervention: Intervention) -> tuple["Ledger", Experiment | None]:
        """Take out the oldest pending experiment with this intervention, if there is one, and return it too."""
        for index, running in enumerate(self.pending):
            if running.intervention == intervention:
                return replace(self, pending=self.pending[:index] + self.pending[index + 1 :]), running
        return self, None

    def history(self) -> pd.DataFrame:
        """The table that `Campaign.history` describes."""
        spends = np.cumsum([entry.experiment.cost for entry in self.entries])
        lines = [
            {"intervention": dict(own.experiment.intervention), "rows": len(own.data), "cost": own.experiment.cost}
            | {"spend": spend, **(own.figures or {})}
            for own, spend in zip(self.entries, spends, strict=True)
        ]
        always = ["intervention", "rows", "cost", "spend", "log_score", "coverage", "risk_before", "risk"]
        columns = list(dict.fromkeys([*always, *(name for line in lines for name in line)]))
        return pd.DataFrame(lines, pd.Index([own.step for own in self.entries], dtype=int, name="step"), columns)


def outdated(entries: Iterable[Entry], from_batch: int = 0) -> tuple[Entry, ...]:
    """The entries, without their figures from this batch on."""
    return tuple(replace(own, figures=None) if own.batch >= from_batch else own for own in entries)
