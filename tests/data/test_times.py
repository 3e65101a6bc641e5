"""The column or the index that says when each row happened."""

import datetime

import numpy as np
import pandas as pd
import pytest

from pyro_tprior.data import read
from pyro_tprior.data.io.dialect import Dialect
from pyro_tprior.data.times import read_times

DAYS = pd.date_range("2020-03-25", periods=10)
MONTHS = pd.date_range("2019-11-01", periods=10, freq="MS")
BERLIN = pd.date_range("2020-10-24 23:00", periods=10, freq="h", tz="Europe/Berlin")


def times_of(column, **dialect):
    frame = pd.DataFrame({"when": column, "x": np.arange(len(column)) / 2})
    return read_times(read(frame, declared={"when": "time"}, dialect=Dialect(**dialect)), "when")


def seconds(stamps):
    return [stamp.timestamp() for stamp in stamps]


@pytest.mark.parametrize(
    ("column", "stamps"),
    [(DAYS.strftime(each), DAYS) for each in ("%F", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%b %d, %Y", "%Y%m%d")]
    + [(each, DAYS) for each in (DAYS, DAYS.date, DAYS.to_period("D"), DAYS.strftime("%Y%m%d").astype(int))]
    + [(each, MONTHS) for each in (MONTHS.strftime("%Y-%m"), MONTHS.strftime("%b-%y"), MONTHS.to_period("M"))]
    + [(each, MONTHS) for each in (MONTHS.strftime("%Y%m"), MONTHS.strftime("%Y%m").astype(int))]
    + [(BERLIN, BERLIN), (BERLIN.astype(str), BERLIN), (pd.Categorical(DAYS), DAYS)],
)
def test_every_form_gives_the_same_instants(column, stamps):
    times = times_of(column)
    assert times.instants.tolist() == seconds(stamps) and times.clock.tolist() == seconds(stamps.tz_localize(None))
    assert times.parse(str(stamps[1].tz_localize(None))) == times.parse(stamps[1]) == stamps[1].timestamp()


def test_an_index_and_plain_numbers():
    frame = pd.DataFrame({"x": np.arange(10) / 2}, DAYS.rename("day"))
    times = read_times(read(frame, declared={"day": "time"}), "day")
    assert times.instants.tolist() == seconds(DAYS) and times.parse(datetime.date(2020, 3, 26)) == times.instants[1]
    years = times_of(np.arange(1990, 2000))
    assert years.clock is None and years.instants[0] == 1990 and years.parse("1995") == 1995
    with pytest.raises(ValueError, match="plain numbers"):
        years.parse("2020-01-01")
    with pytest.raises(ValueError, match="cannot take the time from 'night'"):
        read_times(read(frame, declared={"night": "time"}), "night")


def test_bad_times_are_named():
    with pytest.raises(ValueError, match="row 2, column 'when': '2021-02-30' is not a date"):
        times_of(["2021-02-27", "2021-02-30", "2021-03-01"])
    with pytest.raises(ValueError, match="row 3, column 'when': the time is missing"):
        times_of(["2021-02-27", "2021-02-28", None])
    with pytest.raises(ValueError, match="--date-order day-first"):
        times_of(unclear := ["01/02/2021", "01/03/2021"])
    assert np.diff(times_of(unclear, date_order="day-first").instants) == 28 * 86_400
    assert np.diff(times_of(unclear, date_order="month-first").instants) == 86_400
