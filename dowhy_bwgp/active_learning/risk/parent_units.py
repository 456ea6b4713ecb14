"""A unit for parents that have never varied."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dowhy_bwgp.arrays import Values
from dowhy_bwgp.mechanisms.base import PosteriorMechanism


@dataclass(frozen=True)
class ParentUnits:
    """Restates parents so that, for one that is constant in the training rows, the domain's spread is the unit.

    A fit takes each parent's unit from its spread. Without any it falls back on the user's unit, so a dose that has
    always been 0 would seem far more uncertain in milligrams than in grams.
    """

    stretches: dict[int, tuple[float, float]]
    """For each such parent's position, its constant value and the factor on departures from it."""

    @classmethod
    def of(cls, mechanism: PosteriorMechanism, points: Values) -> "ParentUnits":
        """Find the constant parents of a mechanism whose domain is ``points``."""
        posterior, schema = mechanism.posteriors[0], mechanism.schema
        stretches, axis = {}, 0
        for position, column in enumerate(schema.parents if schema and mechanism.learns_prior else ()):
            wanted, seen = column.features(points[:, position]), posterior.x[:, axis].numpy()
            if column.is_numeric and not np.ptp(seen):
                spread = float(np.sqrt(np.mean(np.square(wanted - seen[0]))))
                if spread:
                    stretches[position] = float(seen[0]), float(posterior.units.x_scale[axis]) / spread
            axis += wanted.shape[-1]
        return cls(stretches)

    def __call__(self, parents: Sequence[Values]) -> list[Values]:
        """Return each parent's values as the mechanism should see them."""
        restated = list(parents)
        for position, (constant, factor) in self.stretches.items():
            restated[position] = constant + (parents[position] - constant) * factor
        return restated

    def of_table(self, parents: Values) -> Values:
        """The same for (n, parents) values."""
        return np.column_stack(self(list(parents.T)))
