"""Rewrites of a graph, against plain SVI."""

import random

import pyro
import pytest
import torch
from compiled.parity import assert_replayed, program

OPERATIONS = [
    lambda a, b: a + b,
    lambda a, b: -a + b * 1,
    lambda a, b: (a - (-b)) / 1,
    lambda a, b: a * b.tanh(),
    lambda a, b: torch.where(a > 0, a, b),
    lambda a, b: a.t().contiguous().t() + 0,
    lambda a, b: a.t(),
    lambda a, b: a[:1].expand(3, 3),
    lambda a, b: a[1, 1].expand(3, 3).sigmoid(),
    lambda a, b: a.sum(1, keepdim=True).expand(3, 3) ** 2 / 9,
    lambda a, b: a.reshape(9, 1).sum(1).view(3, 3),
    lambda a, b: a[None].permute(2, 0, 1).squeeze(1),
    lambda a, b: a.clone().mul_(2).add_(b),
    lambda a, b: torch.zeros_like(a).index_add_(0, torch.tensor([2, 0, 0]), b),
    lambda a, b: torch.ones_like(a) * b.detach(),
    lambda a, b: a @ b / 3,
    lambda a, b: a + torch.randn(3),
]


@pytest.mark.parametrize("seed", range(12))
def test_rewrites_keep_the_result_of_a_random_program(seed):
    choose = random.Random(seed)
    plan = [(choose.choice(OPERATIONS), choose.randrange(size), choose.randrange(size)) for size in range(3, 23)]

    def shift(x):
        weight = pyro.param("weight", lambda: torch.randn(3, 3) / 2)
        values = [weight, weight[0].expand(3, 3), x[:3, None].expand(3, 3)]
        for operation, first, second in plan:
            values.append(operation(values[first], values[second]))
        return sum((value * x[3:]).sin().mean() for value in values)

    assert_replayed(lambda: program(shift, step=lambda svi, index: svi.step(torch.randn(6))), steps=4)
