"""What a user can choose about a fit."""

from dataclasses import dataclass

from gpytorch.kernels import Kernel


@dataclass(frozen=True)
class NetworkSettings:
    """The paper's warp: a spline on [-bound, bound] whose knots come from a Bayesian ReLU network."""

    hidden_dims: tuple[int, ...] = (10, 10)
    bound: float = 6.0
    prior_variance: float = 0.1


@dataclass(frozen=True)
class Settings:
    """The options of a fit, which `BWGPMechanism` describes. None stands for the default of the chosen warp.

    Attributes:
        warp: False gives a plain GP.
        terms: Whether f is an average over sums of terms, unless there is a kernel. False takes the default kernel.
        kernel: Acts on the encoded parents. It is never changed.
        network: Selects the paper's recipe.
    """

    warp: bool = True
    terms: bool = True
    kernel: Kernel | None = None
    noise_variance: float | None = None
    fit_hyperparameters: bool = True
    bins: int | None = None
    draws_per_step: int | None = None
    steps: int | None = None
    learning_rate: float | None = None
    network: NetworkSettings | None = None

    @property
    def has_terms(self) -> bool:
        return self.terms and self.kernel is None and self.fit_hyperparameters
