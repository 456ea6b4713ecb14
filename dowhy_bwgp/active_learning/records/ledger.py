"""All that a campaign has taken in, as one value that is replaced whole, so that no thread sees half a change."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from dowhy_bwgp.active_learning.candidates import Experiment
from dowhy_bwgp.arrays import Flags
from dowhy_bwgp.graph.interventions import Intervention

HISTORY_COLUMNS = ["intervention", "rows", "cost", "spend", "log_score", "coverage", "risk_before", "risk"]


@dataclass(frozen=True, eq=False)
class Ledger:
    """A campaign's rows and experiments. None of its members is ever changed in place."""

    data: pd.DataFrame
    """The rows at hand at the start, and then those of each experiment in turn."""
    was_set: Flags
    fingerprint: dict[Hashable, int]
    """Of the model when it was last fitted to these rows."""
    history: tuple[dict[str, Any], ...] = ()
    pending: tuple[Experiment, ...] = ()

    @property
    def intervened(self) -> pd.DataFrame:
        """Which cells of ``data`` were set."""
        return pd.DataFrame(self.was_set, columns=self.data.columns, copy=True)

    @property
    def spent(self) -> float:
        """The cost of the recorded experiments."""
        return float(self.history[-1]["spend"]) if self.history else 0.0

    @property
    def num_first_rows(self) -> int:
        """How many rows were at hand at the start."""
        return len(self.data) - sum(int(line["rows"]) for line in self.history)

    def remaining(self, budget: float | None) -> float | None:
        """What is left of a budget after recorded and pending experiments."""
        return None if budget is None else budget - self.spent - sum(running.cost for running in self.pending)

    def experiments(self) -> Iterator[tuple[dict[str, Any], slice]]:
        """Yield each line of the history, with the place of its rows in ``data``."""
        start = self.num_first_rows
        for line in self.history:
            yield line, slice(start, start + line["rows"])
            start += line["rows"]

    def without_pending(self, intervention: Intervention) -> tuple["Ledger", Experiment | None]:
        """Take out the oldest pending experiment with this intervention, if there is one, and return it too."""
        for index, running in enumerate(self.pending):
            if running.intervention == intervention:
                return replace(self, pending=self.pending[:index] + self.pending[index + 1 :]), running
        return self, None

    def with_rows(self, experiment: Experiment, frame: pd.DataFrame, log_score: float, coverage: float) -> "Ledger":
        """Add an experiment. Its line lacks the risks until `with_risks`."""
        line = [experiment.intervention, len(frame), experiment.cost, self.spent + experiment.cost, log_score, coverage]
        was_set = np.tile([node in experiment.intervention for node in frame.columns], (len(frame), 1))
        return replace(
            self,
            data=pd.concat([self.data, frame], ignore_index=True),
            was_set=np.vstack([self.was_set, was_set]),
            history=(*self.history, dict(zip(HISTORY_COLUMNS, line, strict=False))),
        )

    def with_risks(self, before: float, after: float) -> "Ledger":
        """Complete the lines that lack the risks on either side of their refit."""
        risks = {"risk_before": before, "risk": after}
        return replace(self, history=tuple(line if "risk" in line else line | risks for line in self.history))
