"""The user's options for a mechanism: checked once, and held as plain values."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

from dowhy_bwgp.checks import check_amount, check_count, wrong_type
from dowhy_bwgp.core import NetworkSettings, Settings, kernel_from_plain, kernel_on_features
from dowhy_bwgp.storage import Plain


@dataclass(frozen=True)
class Options:
    """The keyword arguments of `BWGPMechanism`, with the kernel as a plain specification. None means the default."""

    kernel: Plain | None = None
    noise_variance: float | None = None
    fit_hyperparameters: bool = True
    keep_wild_values: bool = False
    bins: int | None = None
    draws_per_step: int | None = None
    steps: int | None = None
    learning_rate: float | None = None
    hidden_dims: tuple[int, ...] | None = None
    bound: float | None = None
    prior_variance: float | None = None

    def __post_init__(self) -> None:
        for name, value in self._given().items():
            if name in ("noise_variance", "learning_rate", "bound", "prior_variance"):
                check_amount(name, value)
            elif name in ("bins", "draws_per_step", "steps"):
                check_count(name, value, 2 if name == "bins" else 1)
        if self.hidden_dims is not None and not (isinstance(self.hidden_dims, tuple) and self.hidden_dims):
            raise wrong_type("hidden_dims", "a list of the layers' widths, such as (10, 10)", self.hidden_dims)
        for width in self.hidden_dims or ():
            check_count("Each of hidden_dims", width, 1)

    def settings(self, warp: bool, terms: bool, owners: Sequence[int]) -> Settings:
        """Return the core's settings for features that encode these parents.

        Any option of the paper's network selects the paper's recipe.
        """
        given = self._given()
        given.pop("keep_wild_values", None)
        network = {name: given.pop(name) for name in ("hidden_dims", "bound", "prior_variance") if name in given}
        if self.kernel is not None:
            given["kernel"] = kernel_from_plain(kernel_on_features(self.kernel, owners))
        return Settings(warp=warp, terms=terms, network=NetworkSettings(**network) if network else None, **given)

    def describe(self) -> list[str]:
        """List the options that differ from the defaults."""
        return ["own kernel" if name == "kernel" else f"{name}={value!r}" for name, value in self._given().items()]

    def _given(self) -> Plain:
        return {f.name: getattr(self, f.name) for f in fields(self) if getattr(self, f.name) is not f.default}
