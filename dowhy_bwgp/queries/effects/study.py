"""The expected outcome of each row of a population under several interventions, and averages of those."""

import copy
import math
import warnings
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
import pandas as pd
from dowhy.gcm import ProbabilisticCausalModel
from scipy import sparse

from dowhy_bwgp.arrays import Floats, Indices, Values, row_chunks
from dowhy_bwgp.checks import check_count, check_nodes
from dowhy_bwgp.columns.column import listing
from dowhy_bwgp.graph.copying import copy_model
from dowhy_bwgp.graph.estimates import Estimate
from dowhy_bwgp.graph.facts import MAX_SAMPLES
from dowhy_bwgp.graph.interventions import InterventionReader
from dowhy_bwgp.graph.nodes import labels_of, own_mechanism, report_missing_posteriors
from dowhy_bwgp.graph.population import Population
from dowhy_bwgp.graph.tables import TRAINING_ROW, read_facts, read_groups, read_table
from dowhy_bwgp.graph.tasks import progress, seeded
from dowhy_bwgp.graph.worlds import NodeState
from dowhy_bwgp.queries.effects.training_rows import training_table

_PROBED_ROWS = 50
_CELLS_PER_PIECE, _CELLS_KEPT = 2**20, 2**25
# Simulated nodes add their own noise to an average. It stays small beside the posterior's doubt if rows are repeated
# until there are as many units as trained the target, within these bounds.
_FEWEST_UNITS, _MOST_UNITS, _MOST_TWINS = 256, 4000, 256


@dataclass(frozen=True)
class AsUnder:
    """Sets a node to the value that it has, for the same unit and draw, in another arm."""

    arm: int


class Piece(NamedTuple):
    """Some rows' expected outcomes (arms, rows, k, labels), and whether they lie outside the data (arms, rows).

    That is NaN where it rests on another library's mechanism, which keeps no rows.
    """

    rows: Indices
    outcomes: Floats
    outside: Floats


@dataclass(frozen=True)
class Averages:
    """Each arm's mean outcome in each group, (arms, groups, labels, k).

    Attributes:
        plain, resampled: Under the rows' own weights, and under each draw's Dirichlet weights.
        outside: (arms + 1, groups) the share of rows outside the data in each arm, and last in any.
    """

    plain: Floats
    resampled: Floats
    outside: Floats
    index: pd.Index
    labels: pd.Index | None

    def estimate(self, combine: Callable[[Floats], Floats], arm: int = -1) -> Estimate:
        """That of a function of the arms' means."""
        means = combine(self.plain).mean(axis=-1)
        return Estimate(combine(self.resampled), means, self.outside[arm], self.index, self.labels)


class Study:
    """A target, some arms and a population. All arms share their posterior draws and their noise.

    What the treatments can reach is simulated, and the rest is read from the rows.

    Attributes:
        model: A copy, which a later fit of the user's does not reach.
        data: The population.
        treatments: The nodes that some arm sets.
        simulated: The target, and the nodes between the treatments and it.
        answerable: The positions of the rows that lack nothing.
        labels: The target's, unless it is a quantity or has just two.
        outcome, subject: What is averaged, and the effect of what on it, in words.
    """

    def __init__(
        self,
        causal_model: ProbabilisticCausalModel,
        target: Hashable,
        arms: Mapping[str, Any],
        observed_data: Any,
        num_samples: int,
        seed: int,
    ) -> None:
        self.model, self.target = copy_model(causal_model), target
        check_nodes([target], self.model.graph)
        self.num_samples, self.seed = (
            check_count("num_samples", num_samples, 2, MAX_SAMPLES),
            check_count("seed", seed, 0),
        )
        if observed_data is None:
            self.data, self.weights = training_table(self.model, target)
        else:
            self.data = read_table(observed_data, "observed_data").copy()
            self.weights = np.ones(len(self.data))
            if not len(self.data):
                raise ValueError("observed_data has no rows, so there is nobody to average over.")
        self.arms = [InterventionReader(self.model, self.data.index, name)(arm) for name, arm in arms.items()]
        self.treatments = list(dict.fromkeys(node for arm in self.arms for node in arm))
        if target in self.treatments:
            raise ValueError(f"The target {target!r} is itself set by an intervention. Choose a node that it affects.")
        self._read_rows()
        self.without_posterior = report_missing_posteriors(self.model, self.simulated, stacklevel=4)
        labels = labels_of(self.model, target)
        self.labels = pd.Index(labels, name="label", tupleize_cols=False) if labels and len(labels) != 2 else None
        self.outcome = f"{target}" if labels is None or self.labels is not None else f"P({target} = {labels[-1]})"
        self.subject = f"{', '.join(map(str, self.treatments)) or 'nothing'} on {self.outcome}"

    def under(self, causal_model: ProbabilisticCausalModel) -> "Study":
        """The same question of another model with the same nodes."""
        twin = copy.copy(self)
        twin.model = causal_model
        twin._read_rows()
        return twin

    def read(self, nodes: Collection[Hashable]) -> dict[Hashable, Values]:
        """The population's values of these nodes."""
        if (lacking := [own for own in nodes if own not in self.data.columns]) and self.data.index.name != TRAINING_ROW:
            raise ValueError(
                f"observed_data lacks {listing(lacking, limit=10)}, which this question reads from the rows. Its "
                f"columns are {listing(self.data.columns, limit=10)}."
            )
        if lacking:
            raise ValueError(
                f"The training values of {listing(lacking, limit=10)} cannot be lined up with those of "
                f"{self.target!r}: the nodes were fitted on different rows, or have mechanisms that keep none. "
                "Pass observed_data."
            )
        return read_facts(self.model, self.data, nodes)

    def twins(self, least: int = 2) -> int:
        """How often each row is simulated. Once is exact where nothing but one of our mechanisms responds."""
        is_exact = all(node == self.target and own_mechanism(self.model, node) for node in self.simulated)
        if is_exact and not self._has_random_function:
            return 1
        own = own_mechanism(self.model, self.target)
        units = np.clip(float(own.posteriors[0].weights.sum()) if own else np.inf, _FEWEST_UNITS, _MOST_UNITS)
        return min(max(2 * math.ceil(units / 2 / len(self.answerable)), least), _MOST_TWINS)

    def pieces(self, twins: int) -> Iterable[Piece]:
        """The outcomes, a few rows at a time. They are kept for the next call while they are small."""
        cells = len(self.arms) * self.num_samples * (1 if self.labels is None else len(self.labels))
        chunks = row_chunks(len(self.answerable), cells // len(self.arms) * twins, _CELLS_PER_PIECE // len(self.arms))
        pieces = (self._piece(self.answerable[rows], twins) for rows in progress(chunks, "Averaging effects"))
        if len(self.answerable) * cells > _CELLS_KEPT:
            return pieces
        if twins not in self._kept:
            self._kept[twins] = list(pieces)
        return self._kept[twins]

    def averages(self, by: Any = None, pieces: Iterable[Piece] | None = None) -> Averages:
        """Average within each draw, under a Bayesian bootstrap of the rows (Rubin 1981) that all arms share."""
        groups, index = read_groups(by, self.data)
        index = pd.Index([self.target], name="node", tupleize_cols=False) if index is None else index
        sums: Any = 0
        weights: Any = 0
        outside: Any = 0
        generator = np.random.default_rng([self.seed, 3])
        for rows, outcomes, is_outside in self.pieces(self.twins()) if pieces is None else pieces:
            members = sparse.csr_array(
                (np.ones(len(rows)), (groups[rows], np.arange(len(rows)))), (len(index), len(rows))
            )
            own = np.broadcast_to(self.weights[rows, None], (len(rows), self.num_samples))
            both = np.stack([own, generator.standard_gamma(own) + 1e-300 * (own > 0)], axis=1)
            weighted = both[:, :, None, None] * outcomes.transpose(1, 0, 3, 2)[:, None]
            sums = sums + (members @ weighted.reshape(len(rows), -1)).reshape(len(index), *weighted.shape[1:])
            weights = weights + (members @ both.reshape(len(rows), -1)).reshape(len(index), 2, 1, 1, -1)
            outside = outside + members @ (np.vstack([is_outside, np.fmax.reduce(is_outside)]) * self.weights[rows]).T
        with np.errstate(invalid="ignore"):
            plain, resampled = (sums / weights).transpose(1, 2, 0, 3, 4)
            return Averages(plain, resampled, outside.T / weights[:, 0, 0, 0, 0], index, self.labels)

    def population(self, rows: Indices, twins: int = 1) -> Population:
        """These rows as new units."""
        given = {node: values[rows] for node, values in self.facts.items()}
        return Population(self.model, rows.astype(np.uint64), self.num_samples, self.seed, given, twins)

    def describe(self, title: str, table: pd.DataFrame) -> str:
        """A result in print."""
        heading = f"{title}, over {len(self.answerable):,} row(s), with 95% intervals"
        exact = [f"Treated as exactly known, for want of a posterior: {self.without_posterior}"]
        return "\n".join(
            [heading, table.to_string(float_format="{:.4g}".format), *exact * bool(self.without_posterior)]
        )

    @cached_property
    def _has_random_function(self) -> bool:
        """Whether a function, such as a policy that treats at random, gives one row different values."""
        rows = self.answerable[:: -(-len(self.answerable) // _PROBED_ROWS)]
        population = self.population(rows)
        for arm in self.arms:
            functions = {node: own for node, own in arm.items() if callable(own) and node in self.facts}
            with seeded(0):
                if any(
                    own.varies.any() for own in population.trace(functions, population.units, nodes=functions).values()
                ):
                    return True
        return False

    def traces(self, rows: Indices, population: Population) -> list[dict[Hashable, NodeState]]:
        """Each arm's states of the nodes that the target's expectation needs."""
        target, twins = self.target, population.twins
        parents = population.parents[target]
        wanted = [*parents] if own_mechanism(self.model, target) else [target]
        traces: list[dict[Hashable, NodeState]] = []
        for arm in self.arms:
            intervention = {
                node: traces[own.arm][node].values
                if isinstance(own, AsUnder)
                else own
                if callable(own)
                else own[rows].repeat(twins)
                for node, own in arm.items()
            }
            with seeded((self.seed + int(rows[0])) % 2**31):  # A function may be random.
                traces.append(population.trace(intervention, population.units, nodes=wanted))
        return traces

    def reported(self, outcomes: Floats) -> Floats:
        """Of two labels, only the second's chance."""
        return outcomes[..., -1:] if self.labels is None else outcomes

    def _piece(self, rows: Indices, twins: int) -> Piece:
        traces = self.traces(rows, population := self.population(rows, twins))
        outcomes = np.array([population.expectations(self.target, states) for states in traces])
        outside = np.array([population.outside_for(self.target, states) for states in traces])
        is_known = outside | all(own_mechanism(self.model, node) for node in self.simulated if population.parents[node])
        return Piece(rows, self.reported(outcomes), np.where(is_known, outside, np.nan))

    def _roles(self) -> tuple[list[Hashable], list[Hashable]]:
        """The nodes that must be simulated, and those that must be read from the rows."""
        graph = self.model.graph
        reached = {self.target}.union(*(nx.descendants(graph, node) for node in self.treatments))
        needed, simulated, given = {self.target}, list[Hashable](), list[Hashable]()
        for node in reversed(list(nx.topological_sort(graph))):
            is_set = all(node in arm and not callable(arm[node]) and pd.notna(arm[node]).all() for arm in self.arms)
            if node in needed and not is_set:
                if node in reached and graph.in_degree(node):
                    simulated.insert(0, node)
                    needed.update(graph.predecessors(node))
                else:
                    given.insert(0, node)
        return simulated, given

    def _read_rows(self) -> None:
        self.simulated, given = self._roles()
        self.facts, self._kept = self.read(given), dict[int, list[Piece]]()
        is_complete = np.all([np.ones(len(self.data), dtype=bool), *map(pd.notna, self.facts.values())], axis=0)
        self.answerable = np.flatnonzero(is_complete)
        if len(self.answerable) < len(self.data):
            lacking = listing([node for node, values in self.facts.items() if pd.isna(values).any()], limit=10)
            if not self.weights[self.answerable].any():
                raise ValueError(f"No row has an effect, since each lacks one of {lacking}. Fill those in.")
            count = len(self.data) - len(self.answerable)
            warnings.warn(
                f"Left {count} of {len(self.data)} rows out of the averages, for missing {lacking}.", stacklevel=5
            )


def difference(arms: Floats) -> Floats:
    """The first arm's mean less the second's."""
    return np.asarray(arms[0] - arms[1])


def summarise(averages: Averages, level: float, scale: str = "difference") -> pd.DataFrame:
    """The table of `Effect.summary`, from an alternative and a reference arm."""
    if not isinstance(scale, str) or scale not in ("difference", "ratio"):
        raise ValueError(f"scale must be 'difference' or 'ratio', but got {scale!r}.")
    alternative, reference = averages.plain.mean(axis=-1)
    table = averages.estimate(difference).summary(level, alternative=alternative, reference=reference)
    if scale == "ratio":
        lowest, highest = averages.resampled[1].min(axis=-1).ravel(), averages.resampled[1].max(axis=-1).ravel()
        if (crosses := (lowest <= 0) & (highest >= 0)).any():
            raise ValueError(
                "A ratio has no meaning where the reference's mean may be zero, as for "
                f"{listing(table.index[crosses])}: its draws run from {lowest[crosses][0]:.3g} to "
                f"{highest[crosses][0]:.3g}. Use scale='difference'."
            )
        ratios = averages.estimate(lambda arms: arms[0] / arms[1]).summary(level, has_sign=False)
        table[ratios.columns] = ratios.to_numpy()
    return table
