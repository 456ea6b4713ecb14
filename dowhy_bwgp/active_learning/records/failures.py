"""Runs that came back without an outcome, and what they mean for the experiments on offer."""

import warnings
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from dowhy.gcm import ProbabilisticCausalModel

from dowhy_bwgp.active_learning.candidates import Experiment
from dowhy_bwgp.active_learning.records.ledger import Ledger
from dowhy_bwgp.active_learning.records.zones import Controls, success_chances
from dowhy_bwgp.arrays import Floats
from dowhy_bwgp.graph.fitting import training_rows
from dowhy_bwgp.graph.interventions import Intervention
from dowhy_bwgp.graph.nodes import column_of

# The gain where nothing could ever be measured stays huge, and would outbid the rest at any chance above zero.
_GIVE_UP_BELOW = 0.15
# However well its neighbours do, a setting that has never succeeded gets no more tries than this.
_TRIES = 2
# That a value came about on its own is a hint, and no more, that it can be set.
_OBSERVED_RUNS, _OBSERVED_ROWS = 2.0, 32


def failure_table(causal_model: ProbabilisticCausalModel, ledger: Ledger, nodes: Sequence[Hashable]) -> pd.DataFrame:
    """Return the table that `Campaign.failures` describes."""
    lost, lines = _lost(causal_model, ledger, nodes), {}
    for step, (line, rows) in enumerate(ledger.experiments(), start=1):
        if lost[rows].any():
            untaught = [node for node, column in zip(nodes, lost[rows].T, strict=True) if column.any()]
            lines[step] = dict(line["intervention"]), line["rows"], lost[rows].any(axis=1).sum(), line["cost"], untaught
    columns = ["intervention", "rows", "failed_rows", "cost", "untaught"]
    return pd.DataFrame(list(lines.values()), index=pd.Index(list(lines), dtype=int, name="step"), columns=columns)


def teaching_chances(
    causal_model: ProbabilisticCausalModel, ledger: Ledger, nodes: Sequence[Hashable], experiments: Sequence[Experiment]
) -> Floats:
    """Return the (experiments, nodes) chance that a row holds the node and its parents, or NaN where it is set.

    It is 1 for a node that has never failed, and 0 where the campaign has given up.
    """
    interventions = [experiment.intervention for experiment in experiments]
    chances = np.array([[np.nan if node in setting else 1.0 for node in nodes] for setting in interventions])
    lost = _lost(causal_model, ledger, nodes)
    if not lost.any():
        return chances
    runs = _runs(ledger)
    controls = {node for setting in [*interventions, *(setting for setting, _ in runs)] for node in setting}
    is_numeric = {
        node: column_of(causal_model, node).is_numeric and ledger.data[node].dtype.kind == "f"
        for node in causal_model.graph
        if node in controls
    }
    observed = _observed(ledger, list(is_numeric), lost)
    for column, node in enumerate(nodes):
        counts: dict[frozenset[Any], Floats] = {}
        for setting, rows in runs:
            if node not in setting:
                key, share = frozenset(setting.items()), lost[rows, column].mean()
                counts[key] = counts.get(key, np.zeros(3)) + np.array([1 - share, share, 0.0])
        if any(failures for _, failures, _ in counts.values()):
            values = [*map(dict, counts), *observed, *interventions]
            was_observed = [False] * len(counts) + [True] * len(observed) + [False] * len(interventions)
            tallies = np.array([*counts.values(), *((0.0, 0.0, _OBSERVED_RUNS / len(observed)) for _ in observed)])
            chances[:, column] *= success_chances(Controls.of(values, was_observed, is_numeric), *tallies.T)
            hopeless = {key for key, (successes, failures, _) in counts.items() if not successes and failures >= _TRIES}
            chances[:, column] *= [frozenset(setting.items()) not in hopeless for setting in interventions]
    return np.where(chances < _GIVE_UP_BELOW, 0.0, chances)


def warn_of_failures(
    causal_model: ProbabilisticCausalModel,
    ledger: Ledger,
    nodes: Sequence[Hashable],
    experiments: Sequence[Experiment],
    after_step: int,
) -> None:
    """Say which of the latest experiments have failed rows, and how many candidates have been given up."""
    table = failure_table(causal_model, ledger, nodes)
    news = [
        f"Experiment {step}, {line.intervention}, failed in {line.failed_rows} of {line.rows} row(s): for missing "
        f"values they teach nothing about {', '.join(map(repr, line.untaught))}."
        for step, line in zip(table.index, table.itertuples(), strict=True)
        if step > after_step
    ]
    if news:
        given_up = sum(map(all_given_up, teaching_chances(causal_model, ledger, nodes, experiments)))
        warnings.warn(
            f"{' '.join(news)} Suggestions keep away from where runs fail, and have given up on {given_up} of "
            f"{len(experiments)} candidates. See `campaign.failures`.",
            stacklevel=6,
        )


def all_given_up(chances: Floats) -> bool:
    """Whether failures have left none of these experiments anything to teach."""
    return bool((chances == 0).any() and not (chances > 0).any())


def _lost(causal_model: ProbabilisticCausalModel, ledger: Ledger, nodes: Sequence[Hashable]) -> Floats:
    """(rows, nodes): 1 where a node was left alone, but its value or a parent's is missing."""
    intervened = ledger.intervened
    masks = {node: intervened[node].to_numpy() for node in nodes}
    lost = [~was_set & ~training_rows(causal_model, node, ledger.data, was_set) for node, was_set in masks.items()]
    return np.column_stack(lost).astype(float)


def _runs(ledger: Ledger) -> list[tuple[Intervention, slice]]:
    """Each run's setting and rows. An experiment is one run, since its rows tend to fail together."""
    cells, runs = ledger.data.astype(object).to_numpy(), []
    for row in np.flatnonzero(ledger.was_set[: ledger.num_first_rows].any(axis=1)):
        setting = {ledger.data.columns[axis]: cells[row, axis] for axis in np.flatnonzero(ledger.was_set[row])}
        if not any(map(pd.isna, setting.values())):
            runs.append((setting, slice(row, row + 1)))
    return runs + [(line["intervention"], rows) for line, rows in ledger.experiments()]


def _observed(ledger: Ledger, controls: list[Hashable], lost: Floats) -> list[Intervention]:
    """The controls' values in some of the first rows in which nothing was set and no outcome is missing."""
    rows = np.flatnonzero(~np.hstack([ledger.was_set, lost])[: ledger.num_first_rows].any(axis=1))
    rows = rows[:: max(1, len(rows) // _OBSERVED_ROWS)]
    columns = {node: ledger.data[node].to_numpy() for node in controls}
    return [{node: values[row] for node, values in columns.items() if not pd.isna(values[row])} for row in rows]
