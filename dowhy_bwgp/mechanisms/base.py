"""DoWhy's interface to a node with a posterior. It checks and encodes the input, and leaves the maths to a model."""

import warnings
from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from dowhy.gcm.causal_mechanisms import InvertibleFunctionalCausalModel
from numpy.typing import ArrayLike
from torch import Tensor

from dowhy_bwgp.arrays import Draws, Flags, Floats, Values, row_chunks
from dowhy_bwgp.columns.column import Column, distinct, listing, read_numbers
from dowhy_bwgp.columns.links import Link
from dowhy_bwgp.columns.schema import UNNAMED_TARGET, Schema, one_column
from dowhy_bwgp.core import CENTRAL, NUM_DRAWS, Confounding, Posterior, Settings
from dowhy_bwgp.hashing import Keys, mix
from dowhy_bwgp.mechanisms.callers import DISTRIBUTION_CHANGE, EVALUATION, INFLUENCE, is_called_from
from dowhy_bwgp.mechanisms.fitted_node import FittedNode, RowFacts, fit_node
from dowhy_bwgp.mechanisms.latent import LatentModel
from dowhy_bwgp.mechanisms.new_labels import NewLabels
from dowhy_bwgp.mechanisms.node_model import DrawnUnits, random_draws
from dowhy_bwgp.mechanisms.options import Options
from dowhy_bwgp.mechanisms.responses import Responses, on_complete_rows, read_targets
from dowhy_bwgp.storage import Plain, from_stored, to_stored

_HAIR = 1e-9
_OWN_ATTRIBUTES = ("_options", "_schema", "_fit", "_new_labels")

M = TypeVar("M", bound="PosteriorMechanism")


class PosteriorMechanism(InvertibleFunctionalCausalModel):
    """An invertible mechanism that holds a posterior over mechanisms.

    Each value of noise names one posterior draw as well as a residual, so `evaluate` is a pure function of each row,
    and DoWhy's queries carry the model's uncertainty without knowing of it. A row with a missing cell is left out of
    the fit, and gets a missing answer from every query.
    """

    # Whether f is an average over sums of terms, where the user gave no kernel.
    _has_terms = True

    def __init__(self, options: Options) -> None:
        self._options = options
        self._schema: Schema | None = None
        self._fit: FittedNode | None = None
        self._new_labels = NewLabels()

    @abstractmethod
    def _has_warp(self, target: Column) -> bool:
        """Tell whether this target gets a warp, or a plain GP."""

    def _settings(self, schema: Schema) -> Settings:
        return self._options.settings(self._has_warp(schema.target), self._has_terms, schema.owners)

    def _guess_target(self, targets: Values) -> Column:
        """Describe a target that no assignment has seen."""
        return UNNAMED_TARGET

    # DoWhy's interface.

    def fit(self, X: ArrayLike, Y: ArrayLike, **facts: Any) -> None:
        """Fit the posterior to the complete rows of the parents X and the target Y. A failed fit changes nothing.

        ``facts`` are the fields of `RowFacts`, as `dowhy_bwgp.fit` has checked them.
        """
        self._fit = self._fitted_to(X, Y, None, RowFacts(**facts))

    def draw_noise_samples(self, num_samples: int) -> Floats:
        """Return (n, 1) noise values, each with its own posterior draw."""
        return self._fitted.model.draw_noise(num_samples)[:, None]

    def draw_samples(self, parent_samples: ArrayLike) -> Values:
        """Return (n, 1) samples of the posterior predictive distribution."""
        size, schema = len(np.atleast_1d(parent_samples)), self._fitted.schema
        _warn_of_new_labels(schema.parents, parents := schema.split(parent_samples))
        values = self._values(self._fitted.model.sample, parents, np.random.standard_normal(size), random_draws(size))
        if schema.target.is_numeric and not self.link.is_identity:
            if is_called_from(DISTRIBUTION_CHANGE, INFLUENCE):
                # The hair depends on the value alone, so that two samples spread each heap alike.
                values = values + _HAIR * np.where(values == 0, _HAIR, values) * np.random.uniform(-1, 1, size)
            elif not self.is_discrete and is_called_from(EVALUATION):
                values = values + self.link.step * np.random.uniform(-0.5, 0.5, size)
        return schema.target.presented(values)[:, None]

    def evaluate(self, parent_samples: ArrayLike, noise_samples: ArrayLike) -> Values:
        """Return the (n, 1) values at these parents. Plain noise, such as a sweep, gets the central mechanism."""
        parents, title = self._fitted.schema.split(parent_samples), f"the noise of {self._title}"
        noise = read_numbers(one_column(noise_samples, len(parents[0]), title), title)
        for column, labels in _new_labels(self._fitted.schema.parents, parents):
            # A label that neither the fit nor any fact has shown is most likely a slip in an intervention.
            if unheard_of := [label for label in labels if label not in self._new_labels]:
                raise column.unknown_error(unheard_of)
        values = self._new_labels.restore(self._values(self._fitted.model.evaluate, parents, noise), noise)
        return self._fitted.schema.target.presented(values)[:, None]

    def estimate_noise(self, target_samples: ArrayLike, parent_samples: ArrayLike) -> Floats:
        """Return (n, 1) noise that gives these facts back, each under a posterior draw picked by its likelihood.

        The same call gives the same noise, and the copies of a repeated row get different draws.
        """
        fit = self._fitted
        x, targets = self._facts(target_samples, parent_samples)
        numbers, is_new = read_targets(fit.schema.target, targets)
        noise = on_complete_rows(lambda x, numbers: fit.model.estimate_noise(x, numbers, fit.seed), x, numbers)
        noise[is_new] = self._new_labels.codes(targets[is_new])
        return noise[:, None]

    def clone(self: M) -> M:
        """Return an unfitted mechanism with the same options and columns."""
        # Levels found in a fit are kept too, so that cross-validation survives a fold that lacks a rare label.
        found = self._fit is not None and self._fit.schema.has_levels
        return self._copy(_schema=self.schema if found else self._schema, _fit=None, _new_labels=NewLabels())

    # What the package's own queries add.

    def set_columns(self, target: Column, parents: Sequence[Column]) -> None:
        """Tell the mechanism its columns' names and kinds. Any earlier fit is dropped."""
        self._schema, self._fit = Schema(target, tuple(parents)), None

    def refit(self, X: ArrayLike, Y: ArrayLike, **facts: Any) -> None:
        """Like `fit`, but start from the present fit, which is quicker when few rows are new."""
        self._fit = self._fitted_to(X, Y, self._fit, RowFacts(**facts))

    def at_draw(self: M, draw: int) -> M:
        """Return the ordinary deterministic mechanism at one draw, or at ``CENTRAL``. A fixed one stays as it is."""
        if draw != CENTRAL and not 0 <= draw < NUM_DRAWS:
            raise ValueError(f"A draw is a whole number from 0 to {NUM_DRAWS - 1}, or CENTRAL, but got {draw!r}.")
        fit = self._fitted
        if self.has_posterior:
            # A discrete fact leaves its noise open. With a salt of its own, each draw closes it in another way.
            fit = replace(fit, model=replace(fit.model, draw=int(draw)), seed=fit.seed + int(draw) - CENTRAL)
        return self._copy(_fit=fit)

    def abduct(
        self, targets: Values, parents: Values, draws: Draws, seed: int, correlation: float, keys: Keys
    ) -> Responses:
        """Infer the noise of n facts under each of K draws, and keep this much of it.

        What a fact leaves open comes from the seed and its entry in ``keys``.
        """
        fit, (x, values) = self._fitted, self._facts(targets, parents)
        numbers, is_new = read_targets(fit.schema.target, values)
        complete, units = ~(np.isnan(x).any(axis=1) | np.isnan(numbers)), None
        if complete.any():
            facts = torch.from_numpy(x[complete]), numbers[complete]
            units = fit.model.abduct(*facts, draws, seed, correlation, mix(keys[complete], seed))
        new_labels = np.where(is_new, values, np.array(None)) if is_new.any() else None
        return Responses(fit.schema, units, complete, new_labels)

    def with_noise(self, noise: Floats, draws: Draws) -> Responses:
        """Return n new units, with standard normal noise (n, K) under each of K draws."""
        units = DrawnUnits(self._fitted.model, noise, draws, np.zeros((len(noise), 1), dtype=np.int64))
        return Responses(self._fitted.schema, units, np.ones(len(noise), dtype=bool))

    def adopt(self, twin: "PosteriorMechanism") -> None:
        """Take over the columns and the fit of a copy."""
        self._schema, self._fit = twin._schema, twin._fit

    def moments(self, parents: ArrayLike, draws: ArrayLike, *, is_rough: bool = False) -> tuple[Floats, Floats]:
        """Return the target's mean and variance at n complete rows under K draws, each (n, K, C).

        C is 1, and levels count by their position. For unordered labels there is an indicator for each of C classes.
        ``is_rough`` allows a coarser quadrature.
        """
        return self._fitted.model.moments(
            self.encode_parents(parents), np.asarray(draws, dtype=np.int64), None, is_rough
        )

    def expectations(self, parents: Sequence[Values], draws: Draws, confounding: Confounding | None = None) -> Floats:
        """Return (m, K, 1) expected values, or for labels (m, K, levels) chances, at parents (m, 1 or K) each."""
        schema, model, parts = self._fitted.schema, self._fitted.model, []
        for rows in row_chunks(len(parents[0]), max(own.shape[1] for own in parents) * len(schema.owners) // 8):
            x, moved = (
                torch.from_numpy(schema.features([own[rows] for own in parents])),
                confounding and confounding[rows],
            )
            if schema.target.levels is None:
                parts.append(model.moments(x, draws, moved)[0])
            else:
                chances = model.chances(x, draws, moved)
                parts.append(chances @ np.array(schema.target.levels)[:, None] if schema.target.is_numeric else chances)
        return np.concatenate(parts)

    def scores(self, values: Values, parents: Sequence[Values], draws: Draws) -> tuple[Tensor, ...]:
        """Return the least and the greatest normal noise, (m, K) each, that give values (m, 1 or K) at the parents."""
        schema = self._fitted.schema
        return self._latent_model.scores(torch.from_numpy(schema.features(parents)), schema.target.read(values), draws)

    def log_likelihood(self, targets: ArrayLike, parents: ArrayLike, *, central_warp: bool = False) -> Floats:
        """Return each row's log predictive density, or its log probability for a level, a heap or a rounded value.

        ``central_warp`` leaves out the doubt about the noise's law, which decides the score of a value far out.
        """
        x, numbers, is_new = self._rows(targets, parents)
        scores = on_complete_rows(partial(self._fitted.model.log_likelihood, central_warp=central_warp), x, numbers)
        return np.where(is_new, -np.log1p(len(self.posteriors[0].x)), scores)

    def pit(self, targets: ArrayLike, parents: ArrayLike) -> Floats:
        """Return each row's predictive CDF: randomised within a level, and NaN for unordered labels."""
        return on_complete_rows(self._fitted.model.pit, *self._rows(targets, parents)[:2])

    def outside_training(self, parents: ArrayLike) -> Flags:
        """Tell at which rows of parents the training rows do not support an answer."""
        posterior = self._fitted.model.posteriors[0]
        return np.asarray(
            self._numbers(lambda x: posterior.outside(x).numpy(), self._fitted.schema.split(parents)) == 1
        )

    def encode_parents(self, parents: ArrayLike) -> Tensor:
        """Return the (n, d) tensor that the core posterior takes."""
        return torch.from_numpy(self._features(parents))

    @property
    def schema(self) -> Schema | None:
        """The node's columns, once they are known from an assignment or a fit."""
        return self._schema if self._fit is None else self._fit.schema

    @property
    def training_parents(self) -> Values:
        """The (n, parents) values of the rows that the fit used."""
        return self._fitted.schema.decode(self.posteriors[0].x.numpy())

    @property
    def training_targets(self) -> Values:
        """The (n,) values of the rows that the fit used."""
        return self._fitted.schema.target.write(self._fitted.model.training_numbers())

    @property
    def is_fitted(self) -> bool:
        """Whether `fit` has succeeded."""
        return self._fit is not None

    @property
    def has_posterior(self) -> bool:
        """False once the mechanism is fixed at one draw."""
        return self._fitted.model.draw is None

    @property
    def is_discrete(self) -> bool:
        """Whether the target takes separate values only."""
        return self.schema is not None and self.schema.target.is_discrete

    @property
    def levels(self) -> tuple[Hashable, ...] | None:
        """The values of a binary, ordinal or unordered target."""
        return None if self.schema is None else self.schema.target.levels

    @property
    def posteriors(self) -> tuple[Posterior, ...]:
        """The core posteriors: one for each class of an unordered target, and otherwise just one."""
        return self._fitted.model.posteriors

    @property
    def posterior(self) -> Posterior:
        """The core posterior of a continuous target, or of the latent value behind an ordered one."""
        return self._latent_model.posterior

    @property
    def link(self) -> Link:
        """How the latent value of `posterior` is recorded."""
        return self._latent_model.link

    @property
    def elbo_trace(self) -> Floats:
        """The training objective at each step of the fit. For unordered labels, the classes' traces in turn."""
        return np.concatenate([np.asarray(posterior.elbo_trace) for posterior in self.posteriors])

    @property
    def converged(self) -> bool:
        """Whether the training objective had levelled off."""
        return all(posterior.converged for posterior in self.posteriors)

    @property
    def num_left_out(self) -> int:
        """How many rows the fit left out for a missing cell. `gcm.fit` has by then dropped those without a target."""
        return self._fitted.num_left_out

    @property
    def wild_values(self) -> tuple[float, ...]:
        """The training targets that the fit set aside as outliers."""
        return self._fitted.wild_values

    @property
    def learns_prior(self) -> bool:
        """Whether the fit learns hyperparameters. Only then does it count copies once and set wild values aside."""
        return self._options.fit_hyperparameters

    def __repr__(self) -> str:
        parts = [] if self.schema is None or self.schema.target.title == UNNAMED_TARGET.title else [self._title]
        parts += self._options.describe()
        if self._fit is None:
            return f"{type(self).__name__}({', '.join([*parts, 'not fitted'])})"
        parts.append(f"fitted on {len(self._fit.schema.parents)} parent(s)")
        if self._fit.num_left_out:
            parts.append(f"{self._fit.num_left_out} incomplete rows left out")
        if self._fit.wild_values:
            parts.append(f"{len(self._fit.wild_values)} wild value(s) set aside")
        if (draw := self._fit.model.draw) is not None:
            parts.append("fixed at the centre" if draw == CENTRAL else f"fixed at draw {draw}")
        return f"{type(self).__name__}({', '.join(parts)}: {self._fit.model.describe()})"

    def __copy__(self: M) -> M:
        return self._copy()

    def __getstate__(self) -> Plain:
        own = {"options": self._options, "schema": self._schema, "fit": self._fit}
        return to_stored(**own, new_labels=tuple(self._new_labels), attributes=added_attributes(self))

    def __setstate__(self, state: Plain) -> None:
        parts = from_stored(state, "mechanism")
        self.__dict__.update(parts["attributes"])
        self._options, self._schema, self._fit = parts["options"], parts["schema"], parts["fit"]
        self._new_labels = NewLabels(parts["new_labels"])

    @property
    def _title(self) -> str:
        return (UNNAMED_TARGET if self.schema is None else self.schema.target).title

    @property
    def _fitted(self) -> FittedNode:
        if self._fit is None:
            raise RuntimeError(
                f"The {type(self).__name__} of {self._title} is not fitted. Call `gcm.fit(causal_model, data)` first."
            )
        return self._fit

    @property
    def _latent_model(self) -> LatentModel:
        if not isinstance(self._fitted.model, LatentModel):
            raise AttributeError("An unordered mechanism has one posterior for each class. Use `posteriors`.")
        return self._fitted.model

    def _copy(self: M, **changes: Any) -> M:
        # Everything held is immutable, so it can be shared.
        twin = object.__new__(type(self))
        twin.__dict__ = self.__dict__ | changes
        return twin

    def _features(self, parent_samples: ArrayLike) -> Floats:
        schema = self._fitted.schema
        return schema.features(schema.split(parent_samples))

    def _values(self, function: Callable[..., Floats], parents: list[Values], *columns: Values) -> Values:
        return self._fitted.schema.target.write(self._numbers(function, parents, *columns))

    def _numbers(self, function: Callable[..., Floats], parents: list[Values], *columns: Values) -> Floats:
        # One-hot labels can be hundreds of times as large as the input, so the rows are encoded in pieces.
        schema, numbers = self._fitted.schema, np.empty(len(parents[0]))
        for rows in row_chunks(len(numbers), len(schema.owners)):
            x = schema.features([values[rows] for values in parents])
            numbers[rows] = on_complete_rows(function, x, *(column[rows] for column in columns))
        return numbers

    def _rows(self, targets: ArrayLike, parents: ArrayLike) -> tuple[Floats, Floats, Flags]:
        x, target = self._features(parents), self._fitted.schema.target
        return x, *read_targets(target, one_column(targets, len(x), target.title))

    def _facts(self, targets: ArrayLike, parents: ArrayLike) -> tuple[Floats, Values]:
        schema, x = self._fitted.schema, self._features(parents)
        values = one_column(targets, len(x), schema.target.title)
        for labels in _warn_of_new_labels((schema.target, *schema.parents), [values, *schema.split(parents)]):
            self._new_labels.codes(np.fromiter(labels, dtype=object))
        return x, values

    def _fitted_to(self, X: ArrayLike, Y: ArrayLike, start: FittedNode | None, facts: RowFacts) -> FittedNode:
        schema = (start.schema if start else self._schema) or Schema(self._guess_target(np.asarray(Y)), ())
        return fit_node(schema.for_parents(X), X, Y, self._settings, start, facts, self._options.keep_wild_values)


def _new_labels(columns: Sequence[Column], values: Sequence[Values]) -> list[tuple[Column, list[Hashable]]]:
    """Each column of guessed labels whose values hold others, with those."""
    pairs = [(column, own) for column, own in zip(columns, values, strict=True) if column.takes_new_labels]
    return [(column, labels) for column, own in pairs if (labels := distinct(own[column.is_unknown(own)]))]


def _warn_of_new_labels(columns: Sequence[Column], values: Sequence[Values]) -> list[list[Hashable]]:
    found = _new_labels(columns, values)
    for column, labels in found:
        warnings.warn(
            f"Got {listing(labels)} in {column.title}, which was not seen in training, so nothing is known of its "
            f"causes or effects. The known values are {listing(column.levels or (), limit=12)}.",
            stacklevel=4,
        )
    return [labels for _, labels in found]


def added_attributes(mechanism: PosteriorMechanism) -> dict[str, Any]:
    """What a subclass or the user has put on a mechanism."""
    return {name: value for name, value in vars(mechanism).items() if name not in _OWN_ATTRIBUTES}
