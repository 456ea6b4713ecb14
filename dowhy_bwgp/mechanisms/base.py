"""DoWhy's interface to a node with a posterior. It checks and encodes the input, and leaves the maths to a model."""

import warnings
from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch
from dowhy.gcm.causal_mechanisms import InvertibleFunctionalCausalModel
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from dowhy_bwgp.core import CENTRAL, NUM_DRAWS, Posterior, Settings
from dowhy_bwgp.mechanisms.abduction import Abduction, on_complete_rows
from dowhy_bwgp.mechanisms.columns import Column, Floats, Values, read_numbers
from dowhy_bwgp.mechanisms.encoding import UNNAMED_TARGET, Schema, one_column
from dowhy_bwgp.mechanisms.gumbel import GumbelModel
from dowhy_bwgp.mechanisms.latent import LatentModel
from dowhy_bwgp.mechanisms.node_model import NodeModel, chunks, random_draws
from dowhy_bwgp.mechanisms.options import Options
from dowhy_bwgp.mechanisms.storage import Plain, require_known_format, stamped

MIN_ROWS = 5

M = TypeVar("M", bound="PosteriorMechanism")


@dataclass(frozen=True)
class _Fit:
    schema: Schema
    model: NodeModel
    seed: int
    num_left_out: int

    def to_plain(self) -> Plain:
        return {**vars(self), "schema": self.schema.to_plain(), "model": self.model.to_plain()}


class PosteriorMechanism(InvertibleFunctionalCausalModel):
    """An invertible mechanism that holds a posterior over mechanisms.

    Each value of noise names one posterior draw as well as a residual, so `evaluate` is a pure function of each row,
    and DoWhy's queries carry the model's uncertainty without knowing of it. A row with a missing cell is left out of
    the fit, and gets a missing answer from every query.
    """

    _model_type: ClassVar[type[LatentModel] | type[GumbelModel]] = LatentModel

    def __init__(self, options: Options) -> None:
        self._options = options
        self._schema: Schema | None = None
        self._fit: _Fit | None = None

    @abstractmethod
    def _settings(self, target: Column) -> Settings:
        """Return the core's settings for this target."""

    def _guess_target(self, targets: Values) -> Column:
        """Describe a target that no assignment has seen."""
        return UNNAMED_TARGET

    # DoWhy's interface.

    def fit(self, X: ArrayLike, Y: ArrayLike) -> None:
        """Fit the posterior to the complete rows of the parents X and the target Y. A failed fit changes nothing."""
        self._fit = self._fitted_to(X, Y, start=None)

    def draw_noise_samples(self, num_samples: int) -> Floats:
        """Return (n, 1) noise values, each with its own posterior draw."""
        return self._fitted.model.draw_noise(num_samples)[:, None]

    def draw_samples(self, parent_samples: ArrayLike) -> Values:
        """Return (n, 1) samples of the posterior predictive distribution."""
        size = len(np.atleast_1d(parent_samples))
        return self.sample(parent_samples, np.random.standard_normal(size), random_draws(size))[:, None]

    def evaluate(self, parent_samples: ArrayLike, noise_samples: ArrayLike) -> Values:
        """Return the (n, 1) values at these parents. Plain noise, such as a sweep, gets the central mechanism."""
        parents, title = self._fitted.schema.split(parent_samples), f"the noise of {self._title}"
        noise = read_numbers(one_column(noise_samples, len(parents[0]), title), title)
        return self._values(self._fitted.model.evaluate, parents, noise)[:, None]

    def estimate_noise(self, target_samples: ArrayLike, parent_samples: ArrayLike) -> Floats:
        """Return (n, 1) noise that gives these facts back, each under a posterior draw picked by its likelihood.

        The same call gives the same noise, and the copies of a repeated row get different draws.
        """
        fit = self._fitted
        facts = self._facts(target_samples, parent_samples)
        return on_complete_rows(lambda x, numbers: fit.model.estimate_noise(x, numbers, fit.seed), *facts)[:, None]

    def clone(self: M) -> M:
        """Return an unfitted mechanism with the same options and columns."""
        # Levels found in a fit are kept too, so that cross-validation survives a fold that lacks a rare label.
        found = self._fit is not None and self._fit.schema.has_levels
        return self._copy(_schema=self.schema if found else self._schema, _fit=None)

    # What the package's own queries add.

    def set_columns(self, target: Column, parents: Sequence[Column]) -> None:
        """Tell the mechanism its columns' names and kinds. Any earlier fit is dropped."""
        self._schema, self._fit = Schema(target, tuple(parents)), None

    def refit(self, X: ArrayLike, Y: ArrayLike) -> None:
        """Like `fit`, but start from the present fit, which is quicker when few rows are new."""
        self._fit = self._fitted_to(X, Y, start=self._fit)

    def at_draw(self: M, draw: int) -> M:
        """Return the ordinary deterministic mechanism at one draw, or at ``CENTRAL``. A fixed one stays as it is."""
        if draw != CENTRAL and not 0 <= draw < NUM_DRAWS:
            raise ValueError(f"A draw is a whole number from 0 to {NUM_DRAWS - 1}, or CENTRAL, but got {draw!r}.")
        fit = self._fitted
        if self.has_posterior:
            # A discrete fact leaves its noise open. With a salt of its own, each draw closes it in another way.
            fit = replace(fit, model=fit.model.at_draw(int(draw)), seed=fit.seed + int(draw) - CENTRAL)
        return self._copy(_fit=fit)

    def abduct(
        self, targets: ArrayLike, parents: ArrayLike, draws: ArrayLike, seed: int, noise_correlation: float = 1.0
    ) -> Abduction:
        """Infer the noise of n facts under each of K draws, which are whole numbers in ``[0, NUM_DRAWS)``."""
        if not -1 <= noise_correlation <= 1:
            raise ValueError(f"noise_correlation must be between -1 and 1, but got {noise_correlation!r}.")
        x, numbers = self._facts(targets, parents)
        fit = self._fitted
        return Abduction(fit.schema, fit.model, x, numbers, np.asarray(draws, dtype=np.int64), seed, noise_correlation)

    def sample(self, parents: ArrayLike, noise: ArrayLike, draws: ArrayLike) -> Values:
        """Return (n,) values, each from its own standard normal noise and its own draw."""
        columns = np.asarray(noise, dtype=np.float64), np.asarray(draws, dtype=np.int64)
        return self._values(self._fitted.model.sample, self._fitted.schema.split(parents), *columns)

    def moments(self, parents: ArrayLike, draws: ArrayLike) -> tuple[Floats, Floats]:
        """Return the target's mean and variance at n complete rows under K draws, each (n, K, C).

        C is 1, and levels count by their position. For unordered labels there is an indicator for each of C classes.
        """
        return self._fitted.model.moments(self.encode_parents(parents), np.asarray(draws, dtype=np.int64))

    def log_likelihood(self, targets: ArrayLike, parents: ArrayLike) -> Floats:
        """Return each row's log predictive density, or its log probability for a level or a point mass."""
        return on_complete_rows(self._fitted.model.log_likelihood, *self._rows(targets, parents))

    def pit(self, targets: ArrayLike, parents: ArrayLike) -> Floats:
        """Return each row's predictive CDF: randomised within a level, and NaN for unordered labels."""
        return on_complete_rows(self._fitted.model.pit, *self._rows(targets, parents))

    def outside_training(self, parents: ArrayLike) -> NDArray[np.bool_]:
        """Tell which rows of parents lie outside the training data."""
        posterior = self._fitted.model.posteriors[0]
        return np.asarray(on_complete_rows(lambda x: posterior.outside(x).numpy(), self._features(parents)) == 1)

    def encode_parents(self, parents: ArrayLike) -> Tensor:
        """Return the (n, d) tensor that the core posterior takes."""
        return torch.from_numpy(self._features(parents))

    @property
    def schema(self) -> Schema | None:
        """The node's columns, once they are known from an assignment or a fit."""
        return self._schema if self._fit is None else self._fit.schema

    @property
    def settings(self) -> Settings:
        """The settings with which the core was fitted."""
        return self._settings(self._fitted.schema.target)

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
        if not isinstance(self._fitted.model, LatentModel):
            raise AttributeError("An unordered mechanism has one posterior for each class. Use `posteriors`.")
        return self._fitted.model.posterior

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

    def __repr__(self) -> str:
        parts = [] if self.schema is None or self.schema.target.title == UNNAMED_TARGET.title else [self._title]
        parts += self._options.describe()
        if self._fit is None:
            return f"{type(self).__name__}({', '.join([*parts, 'not fitted'])})"
        parts.append(f"fitted on {len(self._fit.schema.parents)} parent(s)")
        if self._fit.num_left_out:
            parts.append(f"{self._fit.num_left_out} incomplete rows left out")
        if (draw := self._fit.model.draw) is not None:
            parts.append("fixed at the centre" if draw == CENTRAL else f"fixed at draw {draw}")
        return f"{type(self).__name__}({', '.join(parts)}: {self._fit.model.describe()})"

    def __getstate__(self) -> Plain:
        schema, fit = self._schema and self._schema.to_plain(), self._fit and self._fit.to_plain()
        return stamped({"options": self._options.to_plain(), "schema": schema, "fit": fit})

    def __setstate__(self, state: Plain) -> None:
        require_known_format(state, type(self).__name__)
        self._options = Options(**state["options"])
        self._schema = state["schema"] and Schema.from_plain(state["schema"])
        self._fit = None
        if fit := state["fit"]:
            model = self._model_type.from_plain(fit["model"])
            self._fit = _Fit(Schema.from_plain(fit["schema"]), model, fit["seed"], fit["num_left_out"])

    @property
    def _title(self) -> str:
        return (UNNAMED_TARGET if self.schema is None else self.schema.target).title

    @property
    def _fitted(self) -> _Fit:
        if self._fit is None:
            raise RuntimeError(
                f"The {type(self).__name__} of {self._title} is not fitted. Call `gcm.fit(causal_model, data)` first."
            )
        return self._fit

    def _copy(self: M, **changes: Any) -> M:
        # Everything held is immutable, so it can be shared. `copy.copy` would go through the stored form.
        twin = object.__new__(type(self))
        twin.__dict__ = self.__dict__ | changes
        return twin

    def _features(self, parent_samples: ArrayLike) -> Floats:
        schema = self._fitted.schema
        return schema.features(schema.split(parent_samples))

    def _values(self, function: Callable[..., Floats], parents: list[Values], *columns: Values) -> Values:
        # One-hot labels can be hundreds of times as large as the input, so the rows are encoded in pieces.
        schema, numbers = self._fitted.schema, np.empty(len(parents[0]))
        for rows in chunks(len(numbers), sum(column.width for column in schema.parents)):
            x = schema.features([values[rows] for values in parents])
            numbers[rows] = on_complete_rows(function, x, *(column[rows] for column in columns))
        return schema.target.write(numbers)

    def _rows(self, targets: ArrayLike, parents: ArrayLike) -> tuple[Floats, Floats]:
        x, target = self._features(parents), self._fitted.schema.target
        return x, target.read(one_column(targets, len(x), target.title))

    def _facts(self, targets: ArrayLike, parents: ArrayLike) -> tuple[Floats, Floats]:
        schema = self._fitted.schema
        for column, values in zip(schema.parents, schema.split(parents), strict=True):
            column.require_trained(values)
        return self._rows(targets, parents)

    def _fitted_to(self, X: ArrayLike, Y: ArrayLike, start: _Fit | None) -> _Fit:
        schema = (start.schema if start else self._schema) or Schema.guess(self._guess_target(np.asarray(Y)), X)
        parents = schema.split(X)
        targets = one_column(Y, len(parents[0]), schema.target.title)
        schema = schema.including(targets, parents)
        x, numbers = schema.features(parents), schema.target.read(targets)
        complete = ~(np.isnan(x).any(axis=1) | np.isnan(numbers))
        num_left_out = int(np.sum(~complete))
        needed = MIN_ROWS if self._options.fit_hyperparameters else 2
        if complete.sum() < needed:
            raise ValueError(
                f"Too few rows to fit {schema.target.title}: it needs at least {needed} with a value for it and for "
                f"all its parents, but got {complete.sum()}."
            )
        if num_left_out:
            warnings.warn(
                f"Left {num_left_out} of {len(x)} rows out of the fit of {schema.target.title} for missing cells.",
                stacklevel=3,
            )
        seed = int(np.random.randint(2**31 - 1))
        warm = start.model if start and start.schema.encodes_like(schema) else None
        settings = self._settings(schema.target)
        model = self._model_type.fit(
            torch.from_numpy(x[complete]), numbers[complete], schema.target, settings, seed, warm
        )
        return _Fit(schema.trained_on([values[complete] for values in parents]), model, seed, num_left_out)
