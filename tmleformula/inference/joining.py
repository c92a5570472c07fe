"""Inferences that hold more noise than their influence values show, and several as one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
from scipy.linalg import block_diag

from tmleformula.arrays import Array
from tmleformula.inference.estimate import Estimate, stack
from tmleformula.inference.intervals import Inference
from tmleformula.inference.sources import FromInfluence, infer

_ROUNDING = 1e-12  # A share of the largest eigenvalue that counts as none.


@dataclass(frozen=True)
class WithNoise(Inference):
    """An inference whose covariance also holds noise that was borrowed from other units."""

    measured: Inference
    noise: Array

    def combined(self, matrix: Array, names: Sequence[str]) -> Inference:
        return with_noise(self.measured.combined(matrix, names), matrix @ self.noise @ matrix.T)


def with_noise(measured: Inference, noise: Array) -> WithNoise:
    shared = {field.name: getattr(measured, field.name) for field in fields(Inference)}
    shared["covariance"] = measured.covariance + noise
    return WithNoise(**shared, measured=measured, noise=noise)


def estimates_of(inference: Inference) -> Sequence[Estimate]:
    """With their influence values, in each repeated cross-fit. They lack any borrowed noise."""
    measured = inference.measured if isinstance(inference, WithNoise) else inference
    assert isinstance(measured, FromInfluence)
    return measured.repeats


def side_by_side(parts: Sequence[Inference], names: Sequence[str]) -> Inference:
    """The estimates of subgroups or of outcomes, jointly. Each keeps its own interval."""
    repeats = [estimates_of(part) for part in parts]
    joint = infer([stack(own, as_alone=True).named(names) for own in zip(*repeats, strict=True)])
    noisy = [part for part in parts if isinstance(part, WithNoise)]
    if not any(part.noise.any() for part in noisy):
        return joint
    # Between the parts, borrowed noise is correlated as the errors of the units that lent it are.
    maps = block_diag(*(_power(p.noise, 0.5) @ _power(p.measured.covariance, -0.5) for p in noisy))
    is_own = block_diag(*(np.ones(part.noise.shape, bool) for part in noisy))
    own = block_diag(*(part.noise for part in noisy))
    return with_noise(joint, np.where(is_own, own, maps @ joint.covariance @ maps.T))


def _power(covariance: Array, exponent: float) -> Array:
    sizes, directions = np.linalg.eigh(np.nan_to_num(covariance))
    kept = sizes > _ROUNDING * sizes[-1]
    return np.asarray(directions[:, kept] * sizes[kept] ** exponent @ directions[:, kept].T)
