"""The mechanisms of continuous nodes."""

from collections.abc import Sequence

from gpytorch.kernels import Kernel

from dowhy_bwgp.columns.column import Column
from dowhy_bwgp.core import kernel_to_plain
from dowhy_bwgp.mechanisms.base import PosteriorMechanism
from dowhy_bwgp.mechanisms.options import Options
from dowhy_bwgp.storage import Plain


class GPMechanism(PosteriorMechanism):
    """y = f(x) + σu, with a Gaussian process f and standard normal u (Weilbach et al., Proposition 3).

    It is quick, and right where the noise is additive and Gaussian. Elsewhere its intervals are too narrow, and
    `BWGPMechanism` is the one to use.

    Args:
        kernel: A GPyTorch kernel over the parents in the order of their sorted names, which is copied.
            The default is linear plus Matérn 5/2.
        noise_variance: σ² in the target's units squared, if it is known.
        fit_hyperparameters: If False, the kernel is used as given, in the data's own units and with zero prior mean.
        keep_wild_values: If True, targets far beyond all others are fitted like the rest, and not set aside.
    """

    _has_terms = False

    def __init__(
        self,
        *,
        kernel: Kernel | None = None,
        noise_variance: float | None = None,
        fit_hyperparameters: bool = True,
        keep_wild_values: bool = False,
    ) -> None:
        super().__init__(
            Options(_plain_kernel(kernel), noise_variance, bool(fit_hyperparameters), bool(keep_wild_values))
        )

    def _has_warp(self, target: Column) -> bool:
        return False


class BWGPMechanism(PosteriorMechanism):
    """y = g⁻¹(f(x) + u, x): a Gaussian process f under a Bayesian monotone warp g (Weilbach et al., Definition 4).

    The noise may be skewed, heavy-tailed or bimodal, and may change with the parents. The defaults need no tuning and
    no scaling of the data. Counterfactuals assume that a unit keeps its rank in the noise distribution, which no
    data can confirm.

    Args:
        kernel: As for `GPMechanism`. Without one, f is an average over sums of lines, curves, steps, waves and
            interactions.
        noise_variance, fit_hyperparameters, keep_wild_values: As for `GPMechanism`.
        bins: The number of bins in the spline.
        draws_per_step: The number of Monte Carlo draws in each step's estimate of the ELBO.
        steps: The number of optimisation steps.
        learning_rate: Adam's step size.
        hidden_dims: The widths of the network's hidden layers. This or either of the next two selects the paper's own
            recipe, a conditional spline alone, with (10, 10), 6 and 0.1 for those that are left out.
        bound: The spline acts on [-bound, bound], in standardised units.
        prior_variance: The prior variance of the network's weights.
    """

    def __init__(
        self,
        *,
        kernel: Kernel | None = None,
        noise_variance: float | None = None,
        fit_hyperparameters: bool = True,
        keep_wild_values: bool = False,
        bins: int | None = None,
        draws_per_step: int | None = None,
        steps: int | None = None,
        learning_rate: float | None = None,
        hidden_dims: Sequence[int] | None = None,
        bound: float | None = None,
        prior_variance: float | None = None,
    ) -> None:
        options = Options(
            kernel=_plain_kernel(kernel),
            noise_variance=noise_variance,
            fit_hyperparameters=bool(fit_hyperparameters),
            keep_wild_values=bool(keep_wild_values),
            bins=bins,
            draws_per_step=draws_per_step,
            steps=steps,
            learning_rate=learning_rate,
            hidden_dims=tuple(hidden_dims) if isinstance(hidden_dims, Sequence) else hidden_dims,
            bound=bound,
            prior_variance=prior_variance,
        )
        super().__init__(options)

    def _has_warp(self, target: Column) -> bool:
        return True


def _plain_kernel(kernel: Kernel | None) -> Plain | None:
    if kernel is not None and not isinstance(kernel, Kernel):
        raise TypeError(f"kernel must be a GPyTorch kernel, such as gpytorch.kernels.RBFKernel(), but got {kernel!r}.")
    return None if kernel is None else kernel_to_plain(kernel)
