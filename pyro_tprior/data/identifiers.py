"""Tells cells that only name a row, a thing or a day from those that measure something."""

import re

import numpy as np

_INDEX_NAME = re.compile(
    r"(?i:id|idx|index|row|row[ _.]?(id|no|num|number|names?)|no\.?|nr\.?|#|unnamed: ?\d+|unnamed_\d+|level_0|\.\.\.1"
    r"|__index_level_\d+__|(.*[ _.-])id|id[ _.-].*|(user|customer|client|patient|passenger|order|item|record)id)"
    r"|.*[a-z]I[dD]"
)
_PEOPLE = "patient|subject|participant|person|customer|client|user|member|employee|student"
_THINGS = "supplier|vendor|household|account|policy|claim|invoice|order|product|store"
_NUMBER = r"[ _.-]?(id|no\.?|nr\.?|num|number|code|key)"
_PERSON_NAME = re.compile(rf"id|mrn|ssn|patient|subject|participant|customer|({_PEOPLE}){_NUMBER}", re.IGNORECASE)
_CODE_NAME = re.compile(
    rf"(?i:{_PERSON_NAME.pattern}|supplier|vendor|({_THINGS}){_NUMBER}|id[ _.-].*|.*[ _.-]code"
    r"|(.*[ _.-])?(id|uuid|guid|zip|zip ?code|post(al)?[ _]?code|plz|sku))|.*[a-z]I[dD]"
)
_DATE_NAME = re.compile(r"(?<![a-z])(date|datum)(?![a-z])", re.IGNORECASE)
_UNNAMED_MIN_ROWS = 8
_FEW_ROWS, _FEW_ROWS_AT_MEDIAN, _MANY_VALUES = 7, 12, 10


def is_code_name(name: str) -> bool:
    return _CODE_NAME.fullmatch(name) is not None


def are_ids(name: str, counts: np.ndarray) -> bool:
    """Whether codes that so many rows hold each stand for one person or thing, and not for a class of them."""
    if len(counts) < _MANY_VALUES:
        return counts.mean() < 2
    rising = np.sort(counts)
    at_median_row = rising[np.searchsorted(rising.cumsum(), rising.sum() / 2)]
    return bool(_PERSON_NAME.fullmatch(name)) or (counts.mean() < _FEW_ROWS and at_median_row < _FEW_ROWS_AT_MEDIAN)


def why_carried(name: str, column: np.ndarray, high: float, leads_unnamed_columns: bool) -> str | None:
    """The reason not to model a column of whole numbers, if there is one. `high` is their largest size."""
    if _INDEX_NAME.fullmatch(name) or (leads_unnamed_columns and len(column) >= _UNNAMED_MIN_ROWS):
        filled = column[~np.isnan(column)]
        if len(np.unique(filled)) == len(filled):
            return "row number"
    low = np.fmin.reduce(column) if high > 10_000 else 0
    if 10_000 < low <= high < 80_000 and _DATE_NAME.search(name):  # A spreadsheet's count of days since 1900.
        return "date"
    return "date" if low > 1e7 and are_packed_dates(column) else None


def are_packed_dates(column: np.ndarray) -> bool:
    """Whether the numbers are YYYYMMDD, then perhaps hhmm and ss."""
    filled = column[~np.isnan(column)]
    for time_digits in (0, 4, 6):
        if 1800e4 < filled.min() / 10**time_digits <= filled.max() / 10**time_digits < 2200e4:
            days = filled // 10**time_digits
            month, day = days // 100 % 100, days % 100
            return bool(((month >= 1) & (month <= 12) & (day >= 1) & (day <= 31) & (filled % 1 == 0)).all())
    return False
