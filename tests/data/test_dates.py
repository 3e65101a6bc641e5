"""Dates and times are modelled as whole steps, and go back out as they came."""

import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import pyro_tprior as tp
from pyro_tprior.data import read
from pyro_tprior.data.io.dialect import Dialect
from pyro_tprior.data.io.result import Result

RANDOM = np.random.default_rng(0)
SECONDS = pd.to_datetime(RANDOM.integers(1.5e9, 1.6e9, 60), unit="s")
DAYS, MINUTES, MONTHS = SECONDS.floor("D"), SECONDS.floor("min"), SECONDS.to_period("M").to_timestamp()
OF_DAY = pd.Timestamp(0) + (MINUTES - DAYS)
BERLIN = SECONDS.tz_localize("UTC").floor("h").tz_convert("Europe/Berlin")
DAY_SPELLINGS = "%F", "%d/%m/%y", "%-m/%-d/%Y", "%d.%m.%Y", "%d-%b-%Y", "%B %-d, %Y", "%a, %d %b %Y"
FORMS = [
    *((DAYS.strftime(each), DAYS, 86_400) for each in (*DAY_SPELLINGS, "%d%^b%Y", "%Y%m%d", "%F 00:00:00")),
    *((MINUTES.strftime(each), MINUTES, 60) for each in ("%F %R", "%-m/%-d/%Y %-I:%M %p", "%Y%m%d%H%M")),
    *((SECONDS.strftime(each), SECONDS, 1) for each in ("%FT%TZ", "%F %T.000", "%a %b %d %T +0200 %Y", "%F %T EST")),
    *((MONTHS.strftime(each), MONTHS, 86_400) for each in ("%Y-%m", "%b %Y", "%Y %b", "%F", "%m/%Y")),
    *((each, DAYS, 86_400) for each in (DAYS.as_unit("ns"), DAYS.date, DAYS.to_period("D"))),
    (DAYS.strftime("%Y%m%d").astype(int), DAYS, 86_400),
    ((DAYS - pd.Timestamp("1899-12-30")).days, DAYS, 86_400),
    (pd.array(DAYS.date, pd.ArrowDtype(pa.date32())), DAYS, 86_400),
    (MONTHS.to_period("M"), MONTHS, 86_400),
    (MONTHS + pd.offsets.MonthEnd(), MONTHS + pd.offsets.MonthEnd(), 86_400),
    (BERLIN, BERLIN.tz_localize(None), 3600),
    (BERLIN.astype(str), BERLIN.tz_localize(None), 3600),
    *((each, OF_DAY, 60) for each in (MINUTES.time, MINUTES.strftime("%R"), MINUTES - DAYS)),
]


def table_of(column):
    return pd.DataFrame({"x": np.sqrt(np.arange(len(column))), "date": column})


@pytest.mark.parametrize(("column", "clock", "step"), FORMS)
def test_every_form_is_read_as_steps_and_written_back(column, clock, step):
    data = read(frame := table_of(column), categories=True)
    assert data.types["date"]["date"]["step"] == step
    np.testing.assert_array_equal(data.values[:, 1], [each.timestamp() / step for each in clock])
    pd.testing.assert_frame_equal(Result(data.values, data.columns, (2,), types=data.types).like(None), frame)

    gappy = frame.assign(date=frame.date.mask(frame.index % 7 == 0))
    source = read(gappy, categories=True)
    filled = Result(data.values, data.columns, (2,), source, types=data.types, fills_gaps=True).like(gappy)
    assert filled.date.dtype == gappy.date.dtype and filled.date.tolist() == frame.date.tolist()


def test_quarters_years_and_two_digit_years():
    def values(column, **options):
        return read(table_of(column), categories=True, **options).values[:, 1].tolist()

    assert values(["1970Q1", "1970-Q4", "2020 Q2"]) == [0, 273, 18_353]
    assert values([1999, 2000, 2004], declared={"date": "date"}) == [10_592, 10_957, 12_418]
    assert values([1_600_000_001, 1_600_000_020], declared={"date": "date"}) == [1_600_000_001, 1_600_000_020]
    assert values(["31/12/69", "01/01/70", "02/01/45", "01/01/01"]) == [-1, 0, -9130, 11_323]


def test_an_unclear_order_is_asked_for_unless_another_column_shows_it():
    frame = table_of(["01/02/1970", "03/02/1970", "03/04/1970"])
    with pytest.raises(ValueError, match=r"row 1, column 'date'.*--date-order day-first"):
        read(frame, categories=True)
    assert read(frame, categories=True, dialect=Dialect(date_order="month-first")).values[0, 1] == 1
    assert read(frame.assign(end="25/12/1970"), categories=True).values[0, 1] == 31
    assert read(frame).carried == read(frame, categories=True, declared={"t": "time"}).carried == {"date": "date"}


def test_a_stray_cell_is_named():
    frame = table_of([*DAYS.strftime("%F"), "soon"])
    with pytest.warns(UserWarning, match="row 61, column 'date': 'soon' is not a date"):
        assert read(frame, categories=True).carried == {"date": "date"}
    with pytest.raises(ValueError, match="'soon' is not a date"):
        read(frame, categories=True, declared={"date": "date"})
    assert "date" in read(table_of(["1.2.10", "1.3.11", "45:10", "61:30"] * 5), categories=True).levels


def test_a_file_of_dates_through_the_verbs(cli):
    stamps = pd.Timestamp("2023-01-01") + pd.to_timedelta(RANDOM.integers(0, 24 * 90, 300), unit="h")
    frame = table_of(stamps.strftime("%d/%m/%Y %H:%M"))
    frame.to_csv("t.csv", index=False)
    run = tp.train("t.csv", epochs=1, compile="off", links=False, out="run")
    assert run.schema.kind(1) == "date"

    def drawn(rows):
        return pd.to_datetime(rows.date, format="%d/%m/%Y %H:%M")

    assert (drawn(run.sample(3, given={"date": pd.Timestamp("2023-02-03 04:00")})) == "2023-02-03 04:00").all()
    new = drawn(run.sample(200, given={"date": (datetime.date(2023, 2, 1), "2023-02-02")}))
    assert set(new.dt.strftime("%F")) == {"2023-02-01", "2023-02-02"} and new.dt.hour.max() > 20
    cli("sample", "run", "-n", 200, "--given", "date>2023-01", "--given", "date<03/02/2023", "-o", "new.csv")
    assert set(drawn(pd.read_csv("new.csv")).dt.strftime("%F")) == {"2023-02-01", "2023-02-02"}
    assert run.probability({"date": (None, "2023-01")}) == pytest.approx((stamps.month == 1).mean(), abs=0.04)
    assert drawn(run.reconstruct(frame)).between("2022-12-01", "2023-05-01").all()

    # Other spellings and types of the same times score the same, and keep their own form.
    np.testing.assert_array_equal(run.log_prob(frame.assign(date=stamps)[:9]), run.log_prob(frame[:9]))
    Path("gaps.csv").write_text("x,date\n1.5,2023-01-05T10:00\n2.5,NA\n")
    run.impute("gaps.csv", out="filled.csv")
    kept, added = pd.read_csv("filled.csv").date
    assert kept == "2023-01-05T10:00" and datetime.datetime.strptime(added, "%Y-%m-%dT%H:00").year == 2023
    for call, message in [
        (lambda: run.sample(2, given={"date": "tomorrow"}), "'tomorrow' is not a date"),
        (lambda: run.sample(2, out="new.npy"), "an array cannot hold the dates"),
        (lambda: run.score(np.ones((3, 2))), "needs a table"),
        (lambda: run.score(table_of(["01/31/2023 10:00"])), "--date-order month-first"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize("frequency", ["MS", "ME", "QE", "YS"])
def test_any_day_is_written_as_the_nearest_on_the_grid(frequency):
    real = pd.date_range("2001-01-01", periods=9, freq=frequency)
    data = read(table_of(real), categories=True)
    for shift in -12, 12:
        assert Result(data.values + shift, data.columns, (2,), types=data.types).like(None).date.tolist() == list(real)


def test_a_time_that_the_clocks_skip_is_not_written():
    data = read(table_of(BERLIN), categories=True)
    skipped = np.array([[0, pd.Timestamp("2021-03-28 02:00").timestamp() / 3600]])
    assert str(Result(skipped, data.columns, (2,), types=data.types).like(None).date[0]) == "2021-03-28 03:00:00+02:00"
