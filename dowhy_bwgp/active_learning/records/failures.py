"""Runs that came back without an outcome, and what they mean for the experiments on offer."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from dowhy.gcm import ProbabilisticCausalModel

from dowhy_bwgp.active_learning.candidates import Experiment, setting_key
from dowhy_bwgp.active_learning.records.ledger import Entry, Ledger
from dowhy_bwgp.active_learning.records.zones import Controls, success_chances
from dowhy_bwgp.arrays import Flags, Floats
from dowhy_bwgp.graph.interventions import Intervention, shown
from dowhy_bwgp.graph.nodes import column_of, holds_objects

# The gain where nothing could ever be measured stays huge, and would outbid the rest at any chance above zero.
_GIVE_UP_BELOW = 0.15
# However well its neighbours do, a setting that has never succeeded gets no more tries than this.
_TRIES = 2
# That a value came about on its own is a hint, and no more, that it can be set.
_OBSERVED_RUNS, _OBSERVED_ROWS = 2.0, 32


@dataclass(frozen=True)
class Failures:
    """A ledger's failures.

    Attributes:
        needs: For each node that counts, the cells that a row must hold.
        is_joint: Whether a row is only worth having if it serves all of those nodes.
    """

    causal_model: ProbabilisticCausalModel
    ledger: Ledger
    needs: Mapping[Hashable, Sequence[Hashable]]
    is_joint: bool = False

    @property
    def nodes(self) -> list[Hashable]:
        """The nodes that count."""
        return list(self.needs)

    def table(self) -> pd.DataFrame:
        """Return the table that `Campaign.failures` describes."""
        lines = {}
        for entry in self.ledger.entries:
            if (lost := self._lost_in(entry)).any() or entry.data.empty:
                untaught = [node for node, column in zip(self.needs, lost.T, strict=True) if column.any()]
                experiment, size = entry.experiment, len(entry.data)
                failed = lost[:size].any(axis=1).sum()
                (setting,) = shown(self.causal_model, [experiment.intervention])
                lines[entry.step] = setting, size, failed, experiment.cost, untaught
        columns = ["intervention", "rows", "failed_rows", "cost", "untaught"]
        return pd.DataFrame(list(lines.values()), index=pd.Index(list(lines), dtype=int, name="step"), columns=columns)

    def chances(self, experiments: Sequence[Experiment]) -> Floats:
        """Return the (experiments, nodes) chance that a row holds what the node needs, or NaN where it is set.

        It is 1 for a node that has never failed, and 0 where the campaign has given up. If joint, there is one column.
        """
        chances = self._by_node(experiments)
        return np.fmin.reduce(chances, axis=1, keepdims=True) if self.is_joint else chances

    def news(self, entries: Sequence[Entry], experiments: Sequence[Experiment]) -> list[str]:
        """Say which of these entries have failed rows, and how many of the experiments have been given up."""
        table = replace(self, ledger=replace(self.ledger, entries=tuple(entries))).table()
        news = [
            f"Experiment {step}, {line.intervention}, failed in {line.failed_rows} of {line.rows} row(s): for missing "
            f"values they teach nothing about {', '.join(map(repr, line.untaught))}."
            for step, line in zip(table.index, table.itertuples(), strict=True)
            if line.rows
        ]
        if not news:
            return []
        given_up = sum(map(all_given_up, self.chances(experiments)))
        return [
            f"{' '.join(news)} Suggestions keep away from where runs fail, and have given up on {given_up} of "
            f"{len(experiments)} candidates. See `campaign.failures`."
        ]

    def _by_node(self, experiments: Sequence[Experiment]) -> Floats:
        interventions = [experiment.intervention for experiment in experiments]
        chances = np.array([[np.nan if node in setting else 1.0 for node in self.needs] for setting in interventions])
        first_lost = self._lost(self.ledger.first, self.ledger.first_set)
        runs = self._runs(first_lost)
        if not any(shares.any() for _, shares in runs):
            return chances
        controls = {node for setting in [*interventions, *(setting for setting, _ in runs)] for node in setting}
        model = self.causal_model
        is_numeric = {
            node: not holds_objects(model, node, column_of(model, node)) for node in model.graph if node in controls
        }
        observed = self._observed(list(is_numeric), first_lost)
        for column, node in enumerate(self.needs):
            counts: dict[frozenset[Any], Floats] = {}
            for setting, shares in runs:
                if node not in setting:
                    key, share = setting_key(setting), shares[column]
                    counts[key] = counts.get(key, np.zeros(3)) + np.array([1 - share, share, 0.0])
            if any(failures for _, failures, _ in counts.values()):
                values = [*map(dict, counts), *observed, *interventions]
                was_observed = [False] * len(counts) + [True] * len(observed) + [False] * len(interventions)
                tallies = np.array([*counts.values(), *((0.0, 0.0, _OBSERVED_RUNS / len(observed)) for _ in observed)])
                chances[:, column] *= success_chances(Controls.of(values, was_observed, is_numeric), *tallies.T)
                hopeless = {key for key, (wins, failures, _) in counts.items() if not wins and failures >= _TRIES}
                chances[:, column] *= [setting_key(setting) not in hopeless for setting in interventions]
        return np.where(chances < _GIVE_UP_BELOW, 0.0, chances)

    def _lost(self, data: pd.DataFrame, was_set: Flags, unmeasured: Sequence[Hashable] = ()) -> Flags:
        """(rows, nodes): where a node was left alone, but a cell that it needs came back empty."""
        is_empty = dict(zip(data.columns, data.isna().to_numpy().T, strict=True))
        is_empty |= dict.fromkeys(unmeasured, np.zeros(len(data), dtype=bool))
        is_set = dict(zip(data.columns, was_set.T, strict=True))
        lost = [~is_set[node] & np.any([is_empty[own] for own in cells], axis=0) for node, cells in self.needs.items()]
        return np.column_stack(lost)

    def _lost_in(self, entry: Entry) -> Flags:
        """A run without rows counts as one row with nothing in it."""
        setting = entry.experiment.intervention
        if entry.data.empty:
            return np.array([[node not in setting for node in self.needs]])
        return self._lost(entry.data, np.array([[node in setting for node in entry.data]]), entry.unmeasured)

    def _runs(self, first_lost: Flags) -> list[tuple[Intervention, Floats]]:
        """Each run's setting, and the share of its rows lost to each node. An experiment's rows fail together."""
        first, was_set, runs = self.ledger.first, self.ledger.first_set, []
        rows = np.flatnonzero(was_set.any(axis=1))
        for row, cells in zip(rows, first.iloc[rows].astype(object).to_numpy(), strict=True):
            setting = {first.columns[axis]: cells[axis] for axis in np.flatnonzero(was_set[row])}
            if not any(map(pd.isna, setting.values())):
                runs.append((setting, first_lost[row].astype(float)))
        return runs + [(own.experiment.intervention, self._lost_in(own).mean(axis=0)) for own in self.ledger.entries]

    def _observed(self, controls: list[Hashable], first_lost: Flags) -> list[Intervention]:
        """The controls' values in some of the first rows in which nothing was set and no outcome is missing."""
        rows = np.flatnonzero(~np.hstack([self.ledger.first_set, first_lost]).any(axis=1))
        rows = rows[:: max(1, len(rows) // _OBSERVED_ROWS)]
        columns = {node: self.ledger.first[node].to_numpy() for node in controls}
        return [{node: values[row] for node, values in columns.items() if not pd.isna(values[row])} for row in rows]


def all_given_up(chances: Floats) -> bool:
    """Whether failures have left none of these experiments anything to teach."""
    return bool((chances == 0).any() and not (chances > 0).any())
