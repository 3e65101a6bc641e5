"""Dates and times as text: reads their fields, and writes new ones in the same spelling.

A clock is the microseconds since 1970 that a wall clock shows, as floats, with NaN for a gap.
"""

import re
from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from . import contents

SECOND, DAY = 10**6, 86_400 * 10**6
Fields = dict[str, np.ndarray]


def _styles(*languages: str) -> list[list[str]]:
    lists = [[word[:size] for word in each.split()] for each in languages for size in (3, None)]
    return [list(map(case, words)) for words in lists for case in (str, str.upper, str.lower)]


_WORDS = {
    "name": _styles(
        "January February March April May June July August September October November December",
        "Januar Februar März April Mai Juni Juli August September Oktober November Dezember",
    ),
    "weekday": _styles("Monday Tuesday Wednesday Thursday Friday Saturday Sunday"),
    "half": [["AM", "PM"], ["am", "pm"], ["a.m.", "p.m."]],
}
_PLACES = {word.lower(): place for styles in _WORDS.values() for words in styles for place, word in enumerate(words)}
_PLACES |= {"sept": 8, "mrz": 2}
_NAME, _WEEKDAY, _HALF = (
    f"(?P<{field}>{'|'.join(sorted({re.escape(word.lower()) for words in styles for word in words} | more))})"
    for (field, styles), more in zip(_WORDS.items(), [{"sept", "mrz"}, set(), set()])
)
_YEAR, _ANY_YEAR, _RECENT = r"(?P<year>\d{4})", r"(?P<year>\d{4}|\d\d)", r"(?P<year>(?:1[6-9]|2[01])\d\d)"
_DAY = r"(?P<day>\d\d?)(?P<suffix>st|nd|rd|th)?"
_ZONE = r"(?: ?(?:utc|gmt)?(?P<zone>z|utc|gmt|[-+]\d\d(?::?\d\d)?)| [a-z]{2,3}t)?"
_TIME = rf"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?(?: ?{_HALF})?{_ZONE}"
_DAYS = [
    rf"{_YEAR}[-/.](?P<month>\d\d?)[-/.]{_DAY}",
    rf"(?P<one>\d\d?)[-/](?P<two>\d\d?)[-/]{_ANY_YEAR}",
    rf"(?P<day>\d\d?)\. ?(?P<month>\d\d?)\. ?{_YEAR}",
    r"(?P<day>\d\d)\.(?P<month>\d\d)\.(?P<year>\d\d)",  # With fewer digits, it is a version's number.
    rf"{_DAY}\.?[-/ ]?{_NAME}[-/., ]*{_ANY_YEAR}",
    rf"{_NAME}\.?[-/ ]{_DAY}[-/, ]+{_ANY_YEAR}",
    rf"{_YEAR}[-/. ]{_NAME}[-/. ]{_DAY}",
]
_LAYOUTS = [rf"(?:{_WEEKDAY},? )?{day}(?:(?:[t_:]|,? +| at ){_TIME})?" for day in _DAYS] + [
    rf"{_RECENT}[-/m](?P<month>0[1-9]|1[0-2])",
    rf"(?P<month>\d\d?)/{_RECENT}",
    rf"{_NAME}\.?[-/ ]?{_RECENT}",
    rf"{_RECENT}[-/ ]{_NAME}",
    rf"{_RECENT}[- ]?q(?P<quarter>[1-4])",
    rf"q(?P<quarter>[1-4])[-/ ]{_RECENT}",
    rf"{_WEEKDAY} {_NAME} +{_DAY} {_TIME} {_YEAR}",
    _TIME,
]
# These may as well be numbers or codes, so something else must say that they are dates.
_BARE_LAYOUTS = [
    rf"{_YEAR}(?:(?P<month>\d\d)(?:(?P<day>\d\d)(?:t?(?P<hour>\d\d)(?P<minute>\d\d)(?P<second>\d\d)?{_ZONE})?)?)?",
    rf"{_NAME}[- ](?P<year>\d\d)",
]
_GAPS = pa.array([*contents.MISSING, "nat", "0000-00-00", "0000-00-00 00:00:00"])
_NUMBERS = "year", "month", "day", "one", "two", "quarter", "hour", "minute", "second"
_USUAL_SHARE = 0.1


def tidy(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return contents.without(pc.utf8_lower(pc.utf8_trim_whitespace(column.cast(pa.string()))), _GAPS)


def share_of_dates(column: pa.ChunkedArray) -> float:
    """How many of the filled cells are laid out like dates."""
    filled = tidy(column).drop_null()
    return contents.count(filled, re.sub(r"\?P<\w+>", "?:", "|".join(_LAYOUTS))) / max(1, len(filled))


def fields_of(text: pa.Array) -> Fields:
    """The numbers in each tidy cell, with NaN for those that it lacks. `one` and `two` are its day and its month."""
    fields = {name: np.full(len(text), np.nan) for name in (*_NUMBERS, "fraction", "half", "zone", "short")}
    left = np.arange(len(text))
    for layout in _LAYOUTS + _BARE_LAYOUTS:
        if not len(left):
            break
        found = pc.extract_regex(text.take(left), f"^{layout}$")
        fits = found.is_valid().to_numpy(zero_copy_only=False)
        rows, left, found = left[fits], left[~fits], found.drop_null()
        for name, cells in zip((field.name for field in found.type), found.flatten()):
            if name not in ("weekday", "suffix") and len(rows):
                words = cells.dictionary_encode()
                numbers = np.array([_number(name, word) for word in words.dictionary.to_pylist()])
                fields["month" if name == "name" else name][rows] = numbers[words.indices.to_numpy()]
            if name == "year":
                fields["short"][rows] = pc.binary_length(cells).to_numpy() == 2
    return fields


def _number(field: str, word: str) -> float:
    if not word:
        return np.nan
    if field == "zone":
        digits = word[1:].replace(":", "").ljust(4, "0") if word[0] in "+-" else "0000"
        return (-1 if word[0] == "-" else 1) * (60 * int(digits[:2]) + int(digits[2:])) * 60 * SECOND
    if field == "fraction":
        return int(word[:6].ljust(6, "0"))
    return _PLACES[word] + (field == "name") if field in _WORDS else int(word)


def first_year(fields: Fields) -> int | None:
    """Where the century of two-digit years starts: in the middle of the longest stretch that no cell falls in."""
    if not len(years := np.unique(fields["year"][fields["short"] == 1])):
        return None
    gaps = np.diff(years, append=years[0] + 100)
    return 1900 + int(years[gaps.argmax()] + (gaps.max() + 1) // 2) % 100


def clock_of(fields: Fields, day_first: bool, century: int) -> np.ndarray:
    """The clock of each cell, or NaN where it is no real date or time."""

    def first(*choices: Any) -> np.ndarray:
        return np.select([~np.isnan(each) for each in choices[:-1]], choices[:-1], choices[-1])

    year = np.where(fields["short"] == 1, century + (fields["year"] - century) % 100, first(fields["year"], 1970))
    day = first(fields["day"], fields["one" if day_first else "two"], 1)
    month = first(fields["month"], fields["two" if day_first else "one"], 3 * fields["quarter"] - 2, 1)
    hour, minute, second, fraction = (first(fields[name], 0) for name in ("hour", "minute", "second", "fraction"))
    start, end = (month_start(12 * (year - 1970) + month - 1 + later) for later in (0, 1))
    time = ((first(hour % 12 + 12 * fields["half"], hour) * 60 + minute) * 60 + second) * SECOND + fraction
    is_real = (year >= 1) & (month >= 1) & (month <= 12) & (day >= 1) & (start + (day - 1) * DAY < end)
    is_real &= (time <= DAY) & (minute < 60) & (second <= 60) & ~np.isnan(np.fmax(fields["year"], fields["hour"]))
    return np.where(is_real, start + (day - 1) * DAY + time, np.nan)


def month_start(months: np.ndarray) -> np.ndarray:
    """The clock at which each month starts. January 1970 is month 0."""
    return np.nan_to_num(months).astype(np.int64).astype("M8[M]").astype("M8[us]").astype(np.int64) + 0.0 * months


def month_of(clock: np.ndarray) -> np.ndarray:
    return np.nan_to_num(clock).astype(np.int64).astype("M8[us]").astype("M8[M]").astype(np.int64) + 0.0 * clock


def spelling_of(cells: list[str], day_first: bool) -> dict[str, Any]:
    """How most of these cells are written: a `spelling` for `str.format`, and the `words` for its fields."""
    layouts = [re.compile(layout, re.IGNORECASE) for layout in _LAYOUTS + _BARE_LAYOUTS]
    matches = [next(filter(None, (each.fullmatch(cell.strip()) for each in layouts)), None) for cell in cells]
    patterns = [(_pattern(match), match) for match in matches if match]
    counts = Counter(pattern for pattern, _ in patterns)
    usual = [pattern for pattern, count in counts.most_common() if count >= _USUAL_SHARE * max(counts.values())]
    spelling = max(usual, key=lambda pattern: pattern.count("{"))  # Some programs leave out a time of 00:00.
    groups = [match.groupdict() for pattern, match in patterns if pattern == spelling]
    seen = {name: {each.get(name) or "" for each in groups} for name, word in groups[0].items() if word}
    short = {name for name, words in seen.items() if min(map(len, words)) == 1}
    padded = {name for name, words in seen.items() if any(word[0] == "0" for word in words)}
    own = {"one": "day" if day_first else "month", "two": "month" if day_first else "day"}
    own |= {"hour": "hour12"} if "half" in seen else {}
    specs = {name: own.get(name, name) for name in seen}
    for name in seen.keys() & {"month", "day", "one", "two", "hour", "minute", "second"}:
        is_bare = name in short or (name not in padded and short & {"month", "day", "one", "two"} and name != "minute")
        specs[name] += "" if is_bare and name != "second" else ":02"
    longest = {name: max(words, key=len) for name, words in seen.items()}
    specs["year"] = "year:04" if len(longest.get("year", "")) == 4 else "year2:02"
    specs["fraction"] = f"fraction:.{len(longest.get('fraction', ''))}"
    specs["zone"] = {3: "zone:.3", 5: "zone4"}.get(len(zone := longest.get("zone", "")), "zone")
    tokens = {name: f"{{{spec}}}" for name, spec in specs.items()} | ({"zone": zone} if zone.isalpha() else {})
    words = {name: max(_WORDS[name], key=lambda each: len(seen[name] & {*each})) for name in _WORDS if name in seen}
    return {"spelling": spelling.format(**tokens)} | ({"words": words} if words else {})


def _pattern(match: re.Match) -> str:
    """The cell, with each field's name in braces in place of its text."""
    text, filled = match.string, [name for name, word in match.groupdict().items() if word]
    for name in sorted(filled, key=match.start, reverse=True):
        text = f"{text[: match.start(name)]}{{{name}}}{text[match.end(name) :]}"
    return text


def spelled(clock: np.ndarray, offsets: np.ndarray, spelling: str, words: dict[str, list[str]]) -> list[str]:
    """Clocks without gaps as text. `offsets` say how far each is ahead of UTC."""
    months, time = month_of(clock).astype(int), (clock % DAY).astype(np.int64)
    day, hour = ((clock - month_start(months)) // DAY).astype(int) + 1, time // (3600 * SECOND)
    places = {"name": months % 12, "weekday": (clock // DAY + 3).astype(int) % 7, "half": hour // 12}
    fields: dict[str, Any] = {name: np.array(each)[places[name]] for name, each in words.items()}
    fields |= {"year": 1970 + months // 12, "year2": (70 + months // 12) % 100, "quarter": months % 12 // 3 + 1}
    fields |= {"month": months % 12 + 1, "day": day, "hour": hour, "hour12": (hour - 1) % 12 + 1}
    fields |= {"minute": time // (60 * SECOND) % 60, "second": time // SECOND % 60}
    if "{suffix" in spelling:
        fields["suffix"] = np.array(["th", "st", "nd", "rd", *["th"] * 6])[np.where(day // 10 == 1, 0, day % 10)]
    if "{fraction" in spelling:
        fields["fraction"] = np.array([f"{each:06}000" for each in (time % SECOND).tolist()])
    if "{zone" in spelling:
        minutes = (offsets // (60 * SECOND)).astype(int).tolist()
        zones = [f"{'-' if each < 0 else '+'}{abs(each) // 60:02}:{abs(each) % 60:02}" for each in minutes]
        fields |= {"zone": np.array(zones), "zone4": np.array([zone.replace(":", "") for zone in zones])}
    used = [name for name in fields if re.search(rf"{{{name}[:}}]", spelling)]
    return [spelling.format_map(dict(zip(used, row))) for row in zip(*(fields[name].tolist() for name in used))]
