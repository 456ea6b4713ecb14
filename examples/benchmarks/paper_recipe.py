"""The BW-GP as its paper trains it, in plain torch: a baseline that shares no code with the package.

z = g(y, x) is a GP with an RBF kernel, and g is a rational-quadratic spline whose knots come from a Bayesian ReLU
network of x. Adam maximises the ELBO of Eq. 4. The settings are those of the linear SCM in the paper's Table 3, with
16 draws a step. All draws of a step go through the network in one batch and share one Cholesky factor.
"""

import math
from itertools import pairwise

import torch
from torch.nn.functional import pad, softplus

BINS = 8
BOUND = 6.0
HIDDEN_DIMS = (10, 10)
PRIOR_VARIANCE = 0.1
DRAWS_PER_STEP = 16
STEPS = 5719
LEARNING_RATE = 0.03
SMALLEST_BIN = 1e-3


def spline(values, parameters, inverse=False):
    """The spline of Durkan et al. (2019), the identity beyond ±BOUND. Returns g and log g', or else g⁻¹."""
    widths, heights, slopes = parameters.split([BINS, BINS, BINS - 1], dim=-1)
    x_knots, y_knots = knots(widths), knots(heights)
    slopes = pad(SMALLEST_BIN + softplus(slopes), (1, 1), value=1.0)
    inside = values.abs() < BOUND
    clamped = values.clamp(-BOUND, BOUND)
    index = ((y_knots if inverse else x_knots)[..., 1:-1] <= clamped[..., None]).sum(-1, keepdim=True)
    ends = torch.cat([index, index + 1], dim=-1)
    (x0, x1), (y0, y1), (d0, d1) = (table.gather(-1, ends).unbind(-1) for table in (x_knots, y_knots, slopes))
    secant = (y1 - y0) / (x1 - x0)
    bend = d0 + d1 - 2 * secant
    if inverse:
        rise = clamped - y0
        a, b, c = (y1 - y0) * (secant - d0) + rise * bend, (y1 - y0) * d0 - rise * bend, -secant * rise
        position = 2 * c / (-b - (b**2 - 4 * a * c).clamp(min=0).sqrt())
        return torch.where(inside, x0 + position * (x1 - x0), values)
    position = (clamped - x0) / (x1 - x0)
    middle = position * (1 - position)
    denominator = secant + bend * middle
    warped = y0 + (y1 - y0) * (secant * position**2 + d0 * middle) / denominator
    slope = secant**2 * (d1 * position**2 + 2 * secant * middle + d0 * (1 - position) ** 2) / denominator**2
    return torch.where(inside, warped, values), torch.where(inside, slope.log(), 0.0)


def knots(logits):
    shares = SMALLEST_BIN + (1 - BINS * SMALLEST_BIN) * logits.softmax(-1)
    return BOUND * (2 * pad(shares.cumsum(-1), (1, 0)) - 1)


class PaperRecipe(torch.nn.Module):
    """One mechanism, for parents x of shape (n, d) and values y of shape (n,), both float64."""

    def __init__(self, x, y):
        super().__init__()
        self.x_mean, self.x_sd, self.y_mean, self.y_sd = x.mean(0), x.std(0), y.mean(), y.std()
        self.x, self.y = (x - self.x_mean) / self.x_sd, (y - self.y_mean) / self.y_sd
        # The last row of each layer's matrix is its bias.
        self.shapes = [(a + 1, b) for a, b in pairwise([x.shape[1], *HIDDEN_DIMS, 3 * BINS - 1])]
        num_weights = sum(a * b for a, b in self.shapes)
        self.weight_mean = torch.nn.Parameter(0.1 * torch.randn(num_weights))
        self.weight_log_sd = torch.nn.Parameter(torch.full((num_weights,), math.log(0.1)))
        self.log_lengthscale = torch.nn.Parameter(torch.zeros(x.shape[1]))
        self.log_signal_variance = torch.nn.Parameter(torch.tensor(0.0))
        self.log_noise_variance = torch.nn.Parameter(torch.tensor(-1.0))
        self.prior_mean = torch.nn.Parameter(torch.tensor(0.0))
        self.double()

    def fit(self, steps=STEPS):
        optimiser = torch.optim.Adam(self.parameters(), lr=LEARNING_RATE)
        for _ in range(steps):
            optimiser.zero_grad()
            (-self.elbo()).backward()
            optimiser.step()
        return self

    def elbo(self):
        z, log_slope = self.warp(self.x, self.y, self.draw_weights(DRAWS_PER_STEP))
        factor = self.cholesky()
        whitened = torch.linalg.solve_triangular(factor, z.T, upper=False)
        log_likelihood = (log_slope.sum() - whitened.square().sum() / 2) / DRAWS_PER_STEP - factor.diag().log().sum()
        ratio = (2 * self.weight_log_sd).exp() / PRIOR_VARIANCE
        divergence = (ratio + self.weight_mean**2 / PRIOR_VARIANCE - 1 - ratio.log()).sum() / 2
        return log_likelihood - divergence

    @torch.no_grad()
    def counterfactuals(self, x, y, new_x, num_draws):
        """Draws, of shape (n, num_draws), of what each y would have been with parents new_x.

        Given a warp, z' = z + f(x') - f(x), with f conditioned on the data and the fact. The paper draws f(x') and
        the noise independently, which only widens the answer, so the baseline gets the exact form.
        """
        x, new_x = (x - self.x_mean) / self.x_sd, (new_x - self.x_mean) / self.x_sd
        weights = self.draw_weights(num_draws)
        z, _ = self.warp(x, (y - self.y_mean) / self.y_sd, weights)
        factor = self.cholesky()
        data, old, new = (
            torch.linalg.solve_triangular(factor, columns, upper=False)
            for columns in (self.warp(self.x, self.y, weights)[0].T, self.kernel(self.x, x), self.kernel(self.x, new_x))
        )
        signal = self.log_signal_variance.exp()
        old_variance, new_variance = signal - old.square().sum(0), signal - new.square().sum(0)
        covariance = self.kernel(x, new_x).diag() - (old * new).sum(0)
        gain = (covariance - old_variance) / (old_variance + self.noise_variance())
        change = data.T @ (new - old) + gain * (z - data.T @ old)
        variance = old_variance + new_variance - 2 * covariance - gain * (covariance - old_variance)
        new_z = z + change + variance.clamp(min=0).sqrt() * torch.randn_like(z)
        new_y = spline(new_z + self.prior_mean, self.network(new_x, weights), inverse=True)
        return (self.y_mean + self.y_sd * new_y).T

    def draw_weights(self, count):
        return self.weight_mean + self.weight_log_sd.exp() * torch.randn(
            count, len(self.weight_mean), dtype=torch.double
        )

    def network(self, x, weights):
        for depth, flat in enumerate(weights.split([a * b for a, b in self.shapes], dim=-1)):
            layer = flat.unflatten(-1, self.shapes[depth])
            x = (x.relu() if depth else x) @ layer[:, :-1] + layer[:, -1:]
        return x

    def warp(self, x, y, weights):
        z, log_slope = spline(y.expand(len(weights), -1), self.network(x, weights))
        return z - self.prior_mean, log_slope

    def kernel(self, a, b):
        differences = (a[:, None] - b) / self.log_lengthscale.exp()
        return (self.log_signal_variance - differences.square().sum(-1) / 2).exp()

    def noise_variance(self):
        return 1e-6 + self.log_noise_variance.exp()

    def cholesky(self):
        return torch.linalg.cholesky(self.kernel(self.x, self.x) + self.noise_variance() * torch.eye(len(self.x)))
