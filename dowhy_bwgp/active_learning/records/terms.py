"""What a campaign has been told, beside its rows."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from dowhy_bwgp.active_learning.candidates import (
    Experiment,
    ExperimentCost,
    Sizes,
    distinct_interventions,
    offer,
    priced,
    setting_key,
)
from dowhy_bwgp.active_learning.goals import Goal
from dowhy_bwgp.active_learning.objective import Effort
from dowhy_bwgp.active_learning.records.rows import Tolerance
from dowhy_bwgp.active_learning.risk.yardstick import RiskDomains, Yardstick
from dowhy_bwgp.checks import check_amount
from dowhy_bwgp.graph.interventions import Intervention
from dowhy_bwgp.graph.tables import as_pandas, list_values


@dataclass(frozen=True, eq=False)
class PriceList:
    """The experiments on offer, and the rules that gave them. A rule that is a function is None after storage."""

    offered: tuple[Experiment, ...]
    sizes: Sizes | None
    prices: tuple[ExperimentCost | None, ExperimentCost] | None

    @classmethod
    def of(
        cls, interventions: list[Intervention], rows: Sizes, cost: ExperimentCost | None, row_cost: ExperimentCost
    ) -> "PriceList":
        """Price each intervention at each of its sizes."""
        rows = list(rows) if isinstance(rows, Iterator) else rows
        return cls(tuple(offer(interventions, rows, cost, row_cost)), list_values(rows) or rows, (cost, row_cost))

    @cached_property
    def candidates(self) -> list[Intervention]:
        """Each intervention once."""
        return distinct_interventions(self.offered)

    def with_candidates(self, interventions: list[Intervention]) -> "PriceList":
        """Other candidates under the same rules."""
        if self.sizes is not None and self.prices is not None:
            return PriceList.of(interventions, self.sizes, *self.prices)
        wanted = set(map(setting_key, interventions))
        if wanted - set(map(setting_key, self.candidates)):
            raise ValueError(
                "Some candidates are new, and a stored campaign keeps no function for their cost or rows. Pass those "
                "again with `campaign.offer(candidates, cost=..., rows=...)`."
            )
        kept = tuple(own for own in self.offered if setting_key(own.intervention) in wanted)
        return PriceList(kept, self.sizes, self.prices)

    def listed(self, intervention: Intervention) -> Experiment | None:
        """An intervention at its first size, if its price is known."""
        found = next((own for own in self.offered if own.intervention == intervention), None)
        return found or (None if self.prices is None else priced(intervention, 1, *self.prices))

    def priced(self, intervention: Intervention, rows: int | None, cost: float | None) -> Experiment:
        """An experiment at ``cost``, or else at its listed price."""
        if cost is not None:
            return Experiment(intervention, rows or 1, check_amount("cost", cost, allow_zero=True), is_listed=False)
        if not (listed := self.listed(intervention)):
            raise ValueError(
                f"{intervention} is not a candidate, and a stored campaign keeps no cost function. Pass its `cost`."
            )
        return Experiment(intervention, rows or listed.rows, listed.setup_cost, listed.row_cost)

    def storable(self) -> "PriceList":
        """The list without its functions."""
        has_function = any(map(callable, self.prices or ()))
        return PriceList(
            self.offered, None if callable(self.sizes) else self.sizes, None if has_function else self.prices
        )


@dataclass(frozen=True, eq=False)
class Terms:
    """The arguments of `Campaign`.

    Attributes:
        assigned: The nodes whose mechanisms the campaign chooses.
        yardstick: Of a campaign from format 1, which kept this in place of its domains.
    """

    price_list: PriceList
    goal: Goal | None
    domains: RiskDomains | None
    weights: Mapping[Any, float] | None
    target: Hashable | None
    tolerance: Tolerance | None
    effort: Effort
    assigned: tuple[Hashable, ...] = ()
    yardstick: Yardstick | None = None


def plain_copy(argument: Any) -> Any:
    """A copy of domains, weights or tolerances that holds no other library's objects. Their checks come later."""
    if isinstance(argument := as_pandas(argument), pd.DataFrame):
        return argument.copy()
    if not isinstance(argument, Mapping | pd.Series):
        return argument
    return {node: own if isinstance(own, tuple) else list_values(own) or own for node, own in argument.items()}
