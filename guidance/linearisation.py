"""A Gaussian close to the noise's posterior given observations, for moves to be made in.

It only shapes proposals, which a Metropolis test corrects: a poor one is slow but not wrong.
"""

import torch
from torch import Tensor


class Linearisation:
    """Fits misfit ~ z A + b + e, with e ~ N(0, R). Until it is updated its Gaussian is N(0, I)."""

    def __init__(self) -> None:
        zero = torch.zeros((), dtype=torch.float64)
        self._gram, self._cross, self._mean = zero, zero, zero
        self._directions: Tensor | None = None  # (k, size): where observations narrow the noise
        self._deviations = zero  # (k,)

    def learn(self, noise_change: Tensor, misfit_change: Tensor) -> None:
        """Take in one sweep's proposals.

        A is fitted to changes, since the chains themselves all have misfits near zero. Each change
        is scaled to one size, so that a few wild ones do not decide the fit.
        """
        finite = misfit_change.isfinite().all(1)
        dz, dr = noise_change[finite].flatten(1).double(), misfit_change[finite]
        size = torch.hypot(dz.norm(dim=1), dr.norm(dim=1))[:, None] + 1e-6
        dz, dr = dz / size, dr / size
        memory = 1 / (1 + len(dz) / (8 * dz.shape[1] + 1000))
        self._gram = memory * self._gram + dz.T @ dz
        self._cross = memory * self._cross + dz.T @ dr

    def update(self, noise: Tensor, misfit: Tensor, sharpness: float) -> None:
        """Become N(z; 0, I) N(z A + b; 0, I / sharpness + R), with b and R from these chains."""
        z = noise.flatten(1).double()
        size, observations = z.shape[1], misfit.shape[1]
        ridge = 1e-10 * self._gram.trace() / size * torch.eye(size) + 1e-30 * torch.eye(size)
        slope = torch.linalg.solve(self._gram + ridge, self._cross)
        rest = misfit - z @ slope
        offset = rest.mean(0)
        rest = rest - offset
        covariance = rest.T @ rest / len(z)
        covariance.diagonal().add_(1 / sharpness + 1e-12 * observations * covariance.max())
        root = torch.linalg.cholesky(covariance)
        white = torch.linalg.solve_triangular(root, torch.vstack([slope, offset]).T, upper=False)
        left, gains, self._directions = torch.linalg.svd(white[:, :-1], full_matrices=False)
        self._deviations = (1 + gains**2).rsqrt()
        self._mean = -(white[:, -1] @ left * gains * self._deviations**2) @ self._directions

    def whiten(self, noise: Tensor) -> Tensor:
        if self._directions is None:
            return noise
        centred = noise.flatten(1).double() - self._mean
        stretch = centred @ self._directions.T * (1 / self._deviations - 1)
        return (centred + stretch @ self._directions).reshape(noise.shape)

    def colour(self, white: Tensor) -> Tensor:
        if self._directions is None:
            return white
        flat = white.flatten(1)
        shrink = flat @ self._directions.T * (self._deviations - 1)
        return (flat + shrink @ self._directions + self._mean).reshape(white.shape).float()
