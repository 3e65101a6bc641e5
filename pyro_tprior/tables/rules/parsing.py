"""Reads a rule that the user has written. It is never evaluated as Python."""

import re
from collections import defaultdict
from dataclasses import replace
from itertools import pairwise

from ...data import Schema
from ...data.given import locate_column, read_condition
from . import equation, inequality, lookup, one_hot, product
from .inequality import Inequality
from .rule import Rule
from .search import Search

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_COMPARISONS = ("<=", ">=", "==", "->", "<", ">", "=")
_FORMS = "'paid <= billed', 'share <= 1', 'total == rent + food', 'cost == price * count' or 'town -> region'"

Token = int | str  # A column, or the text of a number or a sign.
Terms = dict[tuple[int, ...], float]  # The weight of each product of columns. The constant's is empty.


def declare(search: Search, schema: Schema, text: str) -> None:
    """Take the rule, or each link of a chain such as '0 <= share <= 1'."""
    text, sides, signs = " ".join(text.split()), [list[Token]()], []
    for token in _tokens(search, text):
        if token in _COMPARISONS:
            signs.append(str(token))
            sides.append([])
        else:
            sides[-1].append(token)
    if not signs or not all(sides):
        raise _unreadable(text)
    for sign, (left, right) in zip(signs, pairwise(sides)):
        rule = _rule(search, schema, text, sign, left, right)
        if count := sum(search.breaks(rule)):
            raise ValueError(
                f"{count:,} of the {len(search.rows):,} rows of {search.data.name} break the rule {text!r}"
            )
        if set(search.visible(rule)) <= set(search.data.inputs):
            raise ValueError(f"the rule {text!r} names only inputs, which the model is given and does not draw")
        search.seen.append(rule)
        if isinstance(rule, Inequality):
            inequality.take(search, rule)
        elif isinstance(rule, one_hot.OneHot):
            search.twins |= set(rule.derived)
            one_hot.take(search, rule)
        else:
            search.rules.append(rule)


def columns_in(search: Search, text: str) -> set[int]:
    """The columns that a rule names, as `train` prints it."""
    named = re.sub(r"(does|do) not apply where (.*?) is .*", r", \2", text)
    columns = {token for token in _tokens(search, named) if isinstance(token, int)}
    if not columns:
        locate_column(text, search.data.columns, search.width, search.data.carried, "be in a rule")
    return columns


def _tokens(search: Search, text: str) -> list[Token]:
    """A name may stand bare, whatever it holds, unless it looks like a number. Backticks make any text a name."""
    names = sorted((name for name in search.names if not re.fullmatch(_NUMBER, name)), key=len, reverse=True)
    bare = "|".join(map(re.escape, filter(text.__contains__, names))) or "(?!)"
    pattern = rf"`([^`]+)`|({bare})(?![\w.])|([<>=]=|->|{_NUMBER}(?![\w.])|[\w.]+|\S)"
    return [other or _locate(search, text, quoted or name) for quoted, name, other in re.findall(pattern, text)]


def _locate(search: Search, text: str, name: str) -> int:
    try:
        return locate_column(name, search.data.columns, search.width, search.data.carried, "be in a rule")
    except ValueError as error:
        raise ValueError(f"cannot use the rule {text!r}: {error}") from None


def _rule(search: Search, schema: Schema, text: str, sign: str, left: list[Token], right: list[Token]) -> Rule:
    if sign == "->":
        pair = [each for side in (left, right) for each in _terms(search, schema, text, side, [])]
        if list(map(len, pair)) != [1, 1] or pair[0] == pair[1]:
            raise _unreadable(text)
        return lookup.of(search, pair[0][0], pair[1][0], text)[0]
    terms: Terms = defaultdict(float)
    for side, other, gain in (left, right, 1), (right, left, -1):
        for columns, weight in _terms(search, schema, text, side, other).items():
            terms[columns] += weight * (-gain if "<" in sign else gain)
    constant, terms = terms.pop((), 0.0), {columns: weight for columns, weight in terms.items() if weight}
    indices, is_equation = [index for columns in sorted(terms, key=len) for index in columns], sign in ("==", "=")
    if not terms:
        raise ValueError(f"the rule {text!r} names no column. Write it like {_FORMS}")
    are_flags = all(one_hot.flag_value(search, index) is not None and search.can_derive(index, []) for index in indices)
    is_count = len(terms) == len(indices) > 1 and set(terms.values()) == {-constant}
    if are_flags and is_count and (is_equation or (sign[1:] and constant > 0)):
        return one_hot.of(search, indices, not is_equation, text)
    for index in filter(search.levels.__contains__, indices):
        raise ValueError(f"the rule {text!r} computes with {search.names[index]!r}, which is a category")
    if len(indices) > len(terms):
        if not is_equation or constant or sum(terms.values()) or (len(terms), len(set(indices))) != (2, 3):
            raise _unreadable(text)
        return product.of(search, indices, text)
    weights = [weight * search.scales.get(index, 1) for (index,), weight in terms.items()]
    if is_equation:
        return equation.declared(search, text, indices, weights, constant)
    return Inequality(text, indices, [], weights, constant, list(map(search.step, indices)), len(sign) == 1)


def _terms(search: Search, schema: Schema, text: str, side: list[Token], other: list[Token]) -> Terms:
    """One side of a comparison. Dates count in days."""
    if len(other) == 1 and other[0] in search.scales and all(isinstance(token, str) for token in side):
        index, date = int(other[0]), re.sub(r"(?<=\d) (?=[-:/])|(?<=[-:/]) |['\"]", "", " ".join(map(str, side)))
        condition = read_condition(replace(schema, inputs=[]), {search.names[index]: (date.strip(), None)})
        return {(): condition.choices[index][0, 0] * search.scales[index]}
    for token in side:
        if isinstance(token, str) and re.match(r"[^\W\d]", token):
            _locate(search, text, token)
    shape = "".join("c" if isinstance(each, int) else "n" if re.fullmatch(_NUMBER, each) else each for each in side)
    if not re.fullmatch(r"[-+]?[cn](\*[cn]|/n)*([-+][cn](\*[cn]|/n)*)*", shape):
        raise _unreadable(text)
    terms: Terms = defaultdict(float)
    for term in re.finditer(r"[-+]?[^-+]+", shape):
        weight, columns = -1.0 if term[0][0] == "-" else 1.0, []
        for place in range(*term.span()):
            if shape[place] == "c":
                columns.append(int(side[place]))
            elif shape[place] == "n":
                if (divides := shape[place - 1 : place] == "/") and not float(side[place]):
                    raise _unreadable(text)
                weight *= float(side[place]) ** (-1 if divides else 1)
        terms[tuple(columns)] += weight
    return terms


def _unreadable(text: str) -> ValueError:
    return ValueError(f"cannot read the rule {text!r}. Write it like {_FORMS}")
