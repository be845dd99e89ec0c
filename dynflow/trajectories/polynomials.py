"""The terms of a polynomial in several variables."""

from functools import cache, reduce
from itertools import combinations_with_replacement
from operator import mul

import torch
from torch import Tensor


def monomials(u: Tensor, degree: int) -> Tensor:
    """(..., k) -> (..., C(k + degree, degree)): every product of up to `degree` coordinates."""
    factors = torch.cat([u.new_ones(1, *u.shape[:-1]), u.movedim(-1, 0)])
    choices = _choices(len(factors), degree).to(u.device)
    return reduce(mul, (factors.index_select(0, c) for c in choices)).movedim(0, -1).contiguous()


@cache
def _choices(count: int, degree: int) -> Tensor:
    return torch.tensor(list(combinations_with_replacement(range(count), degree))).T.contiguous()
