"""Copies of a row are one unit, and rows that are equal by chance are not."""

import numpy as np
import pytest

from pyro_tprior.data import Dataset


def units(values):
    return len(np.unique(Dataset.from_array("rows", np.asarray(values, float)).units))


@pytest.mark.parametrize("seed", range(20))
def test_copies_stay_on_one_side_of_the_split(seed):
    rng = np.random.default_rng(seed)
    distinct = rng.normal(size=(rng.integers(100, 300), rng.integers(2, 6))).round(4)
    distinct[::7, 0] = np.nan
    which = rng.integers(0, len(distinct), len(distinct) * rng.integers(1, 8))
    training, validation = Dataset.from_array("rows", distinct[which]).split(0.2, seed)
    assert sorted([*training, *validation]) == list(range(len(which)))
    assert not set(which[training]) & set(which[validation])
    assert len(set(which[validation])) == round(0.2 * len(set(which)))


def test_rows_of_a_table_with_few_possible_rows_are_independent():
    rng = np.random.default_rng(0)
    answers, product = rng.integers(0, 4, (3000, 3)), rng.integers(0, 30, 3000)
    assert units(answers) == units(answers[:, :1]) == units(np.c_[answers[:, :1], np.ones(3000)]) == 3000
    assert units(np.c_[product, product // 5, 1.5 * product]) == 3000
    assert units(np.c_[rng.zipf(1.5, 3000), np.ones(3000)]) == 3000


def test_a_row_that_is_repeated_among_distinct_ones_is_one_unit():
    rows = np.random.default_rng(0).normal(size=(1000, 2))
    rows[:200] = rows[0]
    assert units(rows) == 801
