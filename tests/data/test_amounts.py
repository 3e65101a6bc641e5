"""Amounts with a currency, a percent sign or brackets are numbers, and go back out as they came."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pyro_tprior as tp
from pyro_tprior.data import read
from pyro_tprior.data.io.dialect import Dialect
from pyro_tprior.data.io.result import Result


@pytest.mark.parametrize(
    "cells",
    [
        ["$1,234.50", "-$12.00", "$0.25"],
        ["$1,234.50", "($12.00)", "$0.25"],
        ["1,234.50", "(12.00)", "0.25"],
        ["1,234.50", "-12.00", "0.25"],
        ["1.234,50 €", "-12,00 €", "0,25 €"],
        ["1\u202f234,50\u00a0zł", "12,00\u00a0zł-", "0,25\u00a0zł"],
        ["CHF 1'234.50", "CHF -12.00", "CHF 0.25"],
        ["R$ 1.234,50", "-R$ 12,00", "R$ 0,25"],
        ["1234.5%", "-12%", "0.25%"],
        ["1234.5 kg", "-12 kg", "0.25 kg"],
    ],
)
def test_amounts_are_read_and_written_back(cells):
    frame = pd.DataFrame({"amount": [*cells, None], "x": [0.5, 7.25, 1.5, 2.5]})
    frame.to_csv("t.csv", index=False)
    for source in frame, "t.csv":
        data = read(source, categories=True)
        np.testing.assert_array_equal(data.values[:, 0], [1234.5, -12, 0.25, np.nan])
        pd.testing.assert_frame_equal(Result(data.values, data.columns, (2,), types=data.types).like(None), frame)


def test_an_unclear_mark_is_asked_for():
    assert read(pd.DataFrame({"a": ["$1,200", "$950", "$ -"]})).values[:, 0].tolist() == [1200, 950, 0]
    with pytest.raises(ValueError, match="--decimal"):
        read(euros := pd.DataFrame({"a": ["1.200 €", "1.459 €"]}))
    assert read(euros, dialect=Dialect(decimal=",")).values[:, 0].tolist() == [1200, 1459]


def test_amounts_through_the_verbs():
    prices = np.random.default_rng(0).lognormal(7, 0.5, 200).round(2)
    frame = pd.DataFrame({"price": [f"${each:,.2f}" for each in prices], "x": np.log(prices)})
    run = tp.train(frame, epochs=1, compile="off", links=False)
    assert run.sample(50).price.str.fullmatch(r"\$\d{1,3}(,\d{3})*\.\d\d").all()
    assert set(run.sample(3, given={"price": "$1,000"}).price) == {"$1,000.00"}
    np.testing.assert_array_equal(run.log_prob(frame[:9]), run.log_prob(frame.assign(price=prices)[:9]))
    Path("gaps.csv").write_text('price,x\n" $1,000.5",7\n,7\n-$3.00,1\n')
    run.impute("gaps.csv", out="filled.csv")
    kept, added, negative = pd.read_csv("filled.csv").price
    assert (kept, added[0], negative) == (" $1,000.5", "$", "-$3.00")
    filled = run.impute(frame.assign(price=frame.price.mask(frame.index == 1))[:3]).price
    assert filled.dtype == frame.price.dtype and filled[0] == frame.price[0] and filled[1].startswith("$")
    with pytest.raises(ValueError, match=r"row 1, column 'price': '£5\.00' is not an amount like \$1,234\.50"):
        run.score(frame.assign(price="£5.00"))
