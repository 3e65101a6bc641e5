"""Chooses which of a table's columns are modelled, or finds those of a model."""

import copy
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from . import identifiers, summary_rows
from .dataset import Dataset, chunks, spool
from .declared import CARRIED, attempt
from .io import amounts, contents, date_steps, dates, dtypes, id_shapes
from .io.levels import can_have_levels, count_levels, identities, possible_levels, respellings, to_codes
from .io.listing import listed
from .io.names import locate
from .io.table import BATCH_ROWS, Table, first_batch, index_names
from .values import check_can_have_levels, read_values

_SAMPLE_CELLS, _GLANCE_CELLS, _GLANCE_MIN_ROWS = 2000, 2**14, 12
_MAX_INFERRED_LEVELS, _MAX_LEVELS = 2000, 100_000
_CACHED_CELLS = 2**15
_NUMERIC = ("number", "integer")

_EMPTY = "every cell is missing"
_MAX_STRAY_DATES = 0.2

Levels = dict[str, list[str]]


class _Written(NamedTuple):
    """A column of dates or amounts, whose cells are not plain numbers."""

    facts: dtypes.Facts
    values: np.ndarray


def choose_features(table: Table, declared: Mapping[str, str], categories: bool) -> Dataset:
    """The numeric columns and, if the model takes them, categories and dates. `declared` overrides what is inferred."""
    takes_dates = categories and "time" not in declared.values()
    declared = _by_own_names(table, declared)
    kinds, written = _kinds(table, declared, categories), {}
    for place, name in enumerate(table.names):
        if kinds[name] == "amount" and (facts := amounts.describe(table, place)):
            written[name] = _Written({"amount": facts}, amounts.read(table, place, facts))
        elif kinds[name] == "date" and categories and (takes_dates or name in declared):
            kinds[name] = _read_dates(table, place, name in declared, written)
        elif kinds[name] in ("code", "text") and categories:
            kinds[name] = _code_kind(table, place, kinds[name])
    kinds |= {name: "number" for name, kind in kinds.items() if kind == "amount"}
    numeric = [place for place, name in enumerate(table.names) if kinds[name] in _NUMERIC]
    gap_words = cache(lambda: _gap_words(table, numeric))
    levels = _levels(table, kinds, declared, gap_words) if categories else {}

    def facts_of(name: str) -> dtypes.Facts:
        if name in levels:
            return {"not_gaps": sorted(possible_levels(levels[name]) - gap_words())}
        return written[name].facts if name in written else {}

    def is_modelled(name: str) -> bool:
        return kinds[name] in _NUMERIC or (kinds[name] != _EMPTY and (name in levels or name in written))

    positions = [place for place, name in enumerate(table.names) if is_modelled(name)]
    values, mark = np.empty((0, 0)), None
    if names := [table.names[place] for place in positions]:
        values, mark = _read(table, names, positions, levels, {n: facts_of(n) for n in names}, True, True, written)
        kinds |= _reasons_in_values(table, positions, values, declared, {*levels, *written}, categories)
    for index, (name, place) in enumerate(zip(names, positions)):  # Only their values show what these numbers are.
        if kinds[name] == "date" and takes_dates and name not in written:
            kinds[name] = _read_dates(table, place, False, written)
            values[:, index] = written[name].values if name in written else np.nan
        elif kinds[name] == "category" and name not in levels:
            levels[name] = list(count_levels(table.columns[place], gap_words))
            values[:, index] = to_codes(table.columns[place], levels[name], set)
    carried = {
        name: CARRIED[kind][0] if kind in CARRIED else kind for name, kind in kinds.items() if not is_modelled(name)
    }
    kept = [index for index, name in enumerate(names) if name not in carried]
    if not kept:
        raise ValueError(f"{table.origin} has no {'' if categories else 'numeric '}column to model: {listed(carried)}")
    if len(kept) < len(positions):
        values, positions = spool(chunk[:, kept] for _, chunk in chunks(values)), [positions[index] for index in kept]
    names = [table.names[place] for place in positions]
    levels = {name: levels[name] for name in names if name in levels}
    types = {name: facts | facts_of(name) for name, facts in _types(table, positions, levels, mark).items()}
    declared |= {name: "date" for name in names if "date" in types[name]}
    data = Dataset(table.origin, values, (len(names),), names, carried, table, None, levels, declared, types, positions)
    return replace(data, ids=_ids(table, kinds)) if categories else data


def select_features(
    table: Table, names: list[str], all_names: list[str], levels: Levels, types: dict[str, Any], training: bool
) -> Dataset:
    """A model's columns, by name. Without a header, columns must stand as they did in training."""
    if not table.has_header and len(table.names) in (len(all_names), len(names)):
        table.names = all_names if len(table.names) == len(all_names) else names
    found = locate(names, table.names)
    if missing := [name for name, place in zip(names, found) if place is None]:
        advice = (
            ". If it has them, check --sep, --header and --encoding" if missing == names and table.separator else ""
        )
        raise ValueError(
            f"{table.origin} lacks the column(s) {listed(missing)}, which the model was trained on{advice}"
        )
    positions = [place for place in found if place is not None]
    written = {
        name: _Written({key: types[name][key]}, form.read(table, place, types[name][key]))
        for name, place in zip(names, positions)
        for key, form in (("date", date_steps), ("amount", amounts))
        if key in types.get(name, ())
    }
    values, _ = _read(table, names, positions, levels, types, training, False, written)
    return Dataset(table.origin, values, (len(names),), names, table=table, levels=levels, positions=positions)


def group_codes(data: Dataset, name: str) -> np.ndarray:
    """A code for each row, from 0, which rows share if their cells in this column are equal. Each gap has its own."""
    if data.table is None or not data.columns:
        raise ValueError(f"cannot group by {name!r}: {data.name} has no named columns")
    table, (place,) = data.table, locate([name.strip()], data.table.names)
    if place is None:
        raise ValueError(f"cannot group by {name!r}: the columns of {data.name} are {listed(table.names)}")
    numeric = [position for position, each in zip(data.positions, data.columns) if each not in data.levels]
    return identities(table.columns[place], lambda: _gap_words(table, numeric))


def carried_numbers(data: Dataset, name: str) -> np.ndarray:
    """The values of a column that the model does not see."""
    (place,) = locate([name], data.table.names) if data.table and data.columns else [None]
    if place is None:
        raise ValueError(f"{data.name} has no column {name!r}")
    if contents.is_text(data.table.columns[place]) and (facts := amounts.describe(data.table, place)):
        return amounts.read(data.table, place, facts)
    return _read(copy.copy(data.table), [name], [place], {}, {}, False, True, {})[0][:, 0]


def with_gaps_for(table: Table, names: list[str], levels: Levels) -> Table:
    """The table, with an empty column for each of these names that it lacks."""
    absent = [name for name, place in zip(names, locate(names, table.names)) if place is None and table.has_header]
    if absent and table.frame is not None:
        from .io.frames import to_table

        frame = table.frame.assign(**{name: None if name in levels else np.nan for name in absent})
        return replace(to_table(frame, table.decimal), date_order=table.date_order)
    for name in absent:
        kind = pa.float64() if table.is_typed and name not in levels else pa.string()
        columns = [*table.columns, pa.chunked_array([pa.nulls(len(table), kind)])]
        schema = None if table.schema is None else table.schema.append(pa.field(name, kind))
        table = replace(table, names=[*table.names, name], columns=columns, schema=schema)
    return table


def _gap_words(table: Table, numeric: list[int]) -> set[str]:
    """The words with which these columns of numbers mark their gaps."""
    return contents.gap_words(
        [first_batch(text) for place in numeric if contents.is_text(text := table.columns[place])]
    )


def _by_own_names(table: Table, declared: Mapping[str, str]) -> dict[str, str]:
    own = {}
    for (name, kind), place in zip(declared.items(), locate([name.strip() for name in declared], table.names)):
        if place is None and kind == "time":  # It may be an index, which `read_times` finds.
            continue
        if place is None:
            raise ValueError(
                f"cannot {attempt(kind)} {name!r}: the columns of {table.origin} are {listed(table.names)}"
            )
        own[table.names[place]] = kind
    return own


def _read(
    table: Table,
    names: list[str],
    positions: list[int],
    levels: Levels,
    types: dict,
    training: bool,
    ask: bool,
    written: dict[str, _Written],
) -> tuple[np.ndarray, str | None]:
    """The values and their decimal mark. A row of units or totals is an error in training, and otherwise a warning."""

    def report(row: int, what: str) -> None:
        message = f"{table.origin}, row {row}: it holds {what}"
        if training:
            raise ValueError(message)
        warnings.warn(message, stacklevel=2)

    numeric = np.array([name not in levels and "date" not in types.get(name, ()) for name in names])
    if summary_rows.has_units(table, [p for n, p in zip(names, positions) if n not in levels and n not in written]):
        report(1, "units or a second header, not numbers. Remove it or, if it is data, move it among the others")
    facts = [types.get(name, {}) for name in names]
    ready = {index: written[name].values for index, name in enumerate(names) if name in written}
    values, mark = read_values(table, positions, [levels.get(name) for name in names], facts, ready, ask)
    if (training or table.frame is None) and (row := summary_rows.find_totals(table, values, numeric)) is not None:
        report(row + 1, "the totals of other rows. Remove it and any like it or, if it is data, shuffle the rows")
    return values, mark


def _kinds(table: Table, declared: Mapping[str, str], categories: bool) -> dict[str, str]:
    """Each column's kind, or the reason for carrying it. Text may yet be a category, and an amount a plain number."""
    settled = {name.strip(): "index" for name in index_names(table.schema)} | dict(declared)
    columns = {name: table.columns[place] for place, name in enumerate(table.names) if name not in settled}
    if text := [
        name for name, column in columns.items() if contents.is_text(column) and not identifiers.is_code_name(name)
    ]:
        top = min(len(table), BATCH_ROWS)
        rows = np.linspace(0, top - 1, min(top, max(_GLANCE_MIN_ROWS, _GLANCE_CELLS // len(text)))).astype(int)
        plain = contents.plainly_numeric([first_batch(columns[name]) for name in text], rows)
        settled |= {name: "number" for name, is_plain in zip(text, plain) if is_plain}
    kinds = {name: settled.get(name) or _infer(name, columns[name], categories) for name in table.names}
    for place, name in enumerate(table.names):
        if declared.get(name) in _NUMERIC and contents.is_text(table.columns[place]):
            kinds[name] = "amount"
    return kinds


def _infer(name: str, column: pa.ChunkedArray, categories: bool) -> str:
    if contents.is_text(column):
        column = _sample(column)
    if categories and (contents.is_truth(column) or (pa.types.is_dictionary(column.type) and can_have_levels(column))):
        return "category"
    if dates.is_date(column):
        return "date"
    if not contents.is_text(column):
        return "number" if contents.is_numeric(column) else "text"
    if contents.is_code(column):
        return "code"
    has_letters = identifiers.is_code_name(name) and contents.count(contents.tidy(column), r".*[a-z].*")
    if has_letters or (categories and contents.is_few_ranges(column)):
        return "text"
    return "amount" if contents.is_numeric(column) or amounts.are_amounts(column) else "text"


def _read_dates(table: Table, place: int, is_declared: bool, written: dict[str, _Written]) -> str:
    """Add a column of dates to those `written`, if it can be read, and give its kind."""
    name = table.names[place]
    try:
        facts, values = date_steps.describe(table, place)
    except dates.UnreadableDateError as error:
        if is_declared:
            raise
        if error.share > _MAX_STRAY_DATES:
            return "text"
        warnings.warn(f"{error}. Until then the column is carried, and not modelled", stacklevel=2)
        return "date"
    written[name] = _Written({"date": facts}, values)
    return "date"


def _code_kind(table: Table, place: int, kind: str) -> str:
    """A code is an id if few rows hold each value, and otherwise a category. Other text stays text."""
    column, name = table.columns[place], table.names[place]
    if kind == "text":
        some = id_shapes.distinct(first_batch(column))[0] if contents.is_text(column) else []
        # Under a name such as "customer" or "country_code", words are names and not codes.
        token = r"\S+" if name.lower().endswith("id") else r"\S*\s?\S*\d\S*\s?\S*"
        is_named = len(some) and identifiers.is_code_name(name) and 2 * contents.count(some, token) > len(some)
        if not (is_named or (len(some) and id_shapes.look_like_codes(some))):
            return kind
    _, counts = id_shapes.distinct(column)
    if len(counts) > _MAX_INFERRED_LEVELS or identifiers.are_ids(name, counts):
        return "id"
    return "text" if kind == "text" else "category"


def _ids(table: Table, kinds: Mapping[str, str]) -> dict[str, Any]:
    """The shape and the dtype of each column for which samples get fresh values."""
    ids = {}
    for place, name in enumerate(table.names):
        if kinds[name] not in ("id", "row number", "group") or not can_have_levels(column := table.columns[place]):
            continue
        cells, _ = id_shapes.distinct(column)
        are_numbers = contents.count(cells, r"0|[1-9]\d{0,17}") == len(cells)
        if len(cells) and (kinds[name] != "group" or are_numbers or id_shapes.look_like_codes(cells)):
            facts = _types(table, [place], {}, None)[name] | {"shape": id_shapes.describe(cells)}
            ids[name] = ({"arrow": "int64"} if are_numbers and not table.is_typed else {}) | facts
    return ids


def _sample(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Filled cells from all over the first batch."""
    filled = first_batch(column)
    filled = (contents.without(filled, contents.USUAL_GAPS) if contents.is_text(column) else filled).drop_null()
    return filled[:: len(filled) // _SAMPLE_CELLS + 1]


def _levels(
    table: Table, kinds: dict[str, str], declared: Mapping[str, str], gap_words: Callable[[], set[str]]
) -> Levels:
    """The levels of each category, and of text whose cells repeat. One with too many becomes text in `kinds`."""
    columns = {name: table.columns[place] for place, name in enumerate(table.names) if kinds[name] not in CARRIED}
    wanted = [n for n, kind in kinds.items() if kind == "category" or (kind == "text" and contents.is_text(columns[n]))]
    found = {}
    for name in wanted:
        column, is_inferred = columns[name], kinds[name] == "text"
        if name in declared:
            check_can_have_levels(table, table.names.index(name))
        limit = min(_MAX_INFERRED_LEVELS, (len(column) - column.null_count) // 2) if is_inferred else _MAX_LEVELS
        # The first batch is enough to tell free text, which may be huge.
        is_free = is_inferred and len(pc.unique(first_batch(column))) > 4 * limit + len(contents.MISSING)
        counts = {} if is_free else count_levels(column, gap_words)
        others = respellings(counts) if contents.is_text(column) and name not in declared else {}
        limit = min(limit, sum(counts.values()) // 2) if is_inferred else limit  # Gaps may be spelled out.
        if not is_free and len(counts) - len(others) <= limit:
            found[name] = [level for level in counts if level not in others]
            for other, usual in list(others.items())[:1]:
                note = f"took {other!r} for {usual!r} in column {name!r}: --column {name}=category keeps them apart"
                warnings.warn(note, stacklevel=2)
        elif name in declared:
            raise ValueError(f"column {name!r} has more than {_MAX_LEVELS:,} levels, too many for a category")
        else:
            kinds[name] = "text"
    return found


def _reasons_in_values(
    table: Table,
    positions: list[int],
    values: np.ndarray,
    declared: Mapping[str, str],
    settled: set[str],
    categories: bool,
) -> dict[str, str]:
    """The kinds that only the values show, or why a column is not to be modelled after all."""
    largest, whole = np.full(len(positions), np.nan), np.ones(len(positions), bool)
    for _, chunk in chunks(values, _CACHED_CELLS // len(positions) + 1):
        largest = np.fmax(largest, np.fmax.reduce(np.abs(chunk)))
        whole &= ~(np.floor(chunk) < chunk).any(0)
    reasons, counts = {}, []
    for index, place in enumerate(positions):
        name = table.names[place]
        if np.isnan(largest[index]):
            reasons[name] = _EMPTY
        elif declared.get(name) == "integer" and not whole[index]:
            row = np.flatnonzero(np.floor(values[:, index]) < values[:, index])[0]
            cell = f"{table.origin}, row {row + 1}, column {name!r}"
            raise ValueError(f"{cell}: {values[row, index]:g} is not a whole number, but its kind is integer")
        elif whole[index] and name not in declared and name not in settled:
            counts.append(index)
    text = {index: column for index in counts if contents.is_text(column := table.columns[positions[index]])}
    padded = dict(zip(text, contents.zero_padded([first_batch(column) for column in text.values()])))
    for index in counts:
        name, leads = table.names[positions[index]], not (table.has_header or positions[index]) and len(positions) > 1
        if (padded.get(index) or largest[index] >= 1e15) and contents.is_code(_sample(table.columns[positions[index]])):
            reasons[name] = "code"
        elif reason := identifiers.why_carried(name, values[:, index], largest[index], leads):
            reasons[name] = reason
        if categories and (
            reasons.get(name) == "code" or (identifiers.is_code_name(name) and reasons.get(name) != "row number")
        ):
            reasons[name] = _code_kind(table, positions[index], "code")
    return reasons


def _types(table: Table, positions: list[int], levels: Levels, mark: str | None) -> dict[str, Any]:
    names = [table.names[place] for place in positions]
    types = [dtypes.describe(table.columns[p], levels.get(name), table.is_typed) for name, p in zip(names, positions)]
    if table.frame is not None:
        from .io import frames

        types = [facts | more for facts, more in zip(types, frames.describe(table.frame, positions))]
    if mark:
        types[0] = types[0] | {"decimal": mark}
    return dict(zip(names, types))
