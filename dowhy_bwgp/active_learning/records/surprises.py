"""What in a new entry looks like a slip of the pen."""

from collections.abc import Iterator, Sequence

import numpy as np
from dowhy.gcm import ProbabilisticCausalModel

from dowhy_bwgp.active_learning.records.ledger import Entry
from dowhy_bwgp.columns.column import is_number
from dowhy_bwgp.columns.possible import can_take
from dowhy_bwgp.graph.fitting import node_arrays, training_rows
from dowhy_bwgp.graph.interventions import Intervention
from dowhy_bwgp.graph.nodes import column_of, own_mechanism

# A setting is far out by this share of the candidates' span, and an outcome by these widths of its 90% interval.
_FAR_SETTING, _FAR_OUTCOME = 0.5, 1.5
# A model that knows little expects a wide range. A value that it all but rules out need not be so far out.
_RARE, _RULED_OUT = 0.005, 1e-5
_ADVICE = "The rows are recorded. If that is a slip, use `campaign.correct({step}, ...)` or `campaign.remove({step})`."


def far_settings(entry: Entry, candidates: Sequence[Intervention]) -> Iterator[str]:
    """A message for each node that was set far outside the candidates."""
    for node, setting in entry.experiment.intervention.items():
        offered = [own[node] for own in candidates if node in own]
        if offered and (isinstance(setting, tuple) or is_number(setting)):
            values = np.hstack(offered)
            if values.dtype.kind in "iuf":
                low, high = values.min(), values.max()
                if max(low - np.min(setting), np.max(setting) - high) > _FAR_SETTING * (high - low or abs(high)):
                    yield (
                        f"Experiment {entry.step} set {node!r} to {setting}, far outside the candidates' {low:g} to "
                        f"{high:g}. {_ADVICE.format(step=entry.step)}"
                    )


def wild_outcomes(causal_model: ProbabilisticCausalModel, entry: Entry) -> Iterator[str]:
    """A message for each quantity with a value that the fitted model finds both rare and far from what it expected."""
    for node in causal_model.graph:
        mechanism, column = own_mechanism(causal_model, node), column_of(causal_model, node)
        if not mechanism or node in entry.experiment.intervention or not column.is_numeric:
            continue
        rows = entry.data[training_rows(causal_model, node, entry.data, np.zeros(len(entry.data), dtype=bool))]
        if not len(rows := rows[can_take(column, rows[node].to_numpy())]):
            continue
        parents, targets = node_arrays(causal_model, node, rows)
        ranks = mechanism.pit(targets, parents)
        if (rarities := np.minimum(ranks, 1 - ranks)).min() < _RARE:
            value, at = rows[node].iloc[rarities.argmin()], parents[[rarities.argmin()] * 400]
            low, high = np.quantile(column.quantities(mechanism.draw_samples(at).ravel()), [0.05, 0.95])
            is_ruled_out = rarities.min() * len(rows) < _RULED_OUT
            if max(low - value, value - high) > (_FAR_OUTCOME / 3 if is_ruled_out else _FAR_OUTCOME) * (high - low):
                yield (
                    f"Experiment {entry.step} has a surprising {node!r} of {value:g}, where the model expected "
                    f"{low:.3g} to {high:.3g}. {_ADVICE.format(step=entry.step)}"
                )
