"""The apostrophe that keeps a spreadsheet from running text as a formula."""

import re

import pyarrow as pa
import pyarrow.compute as pc

_FORMULA = r"(\s*[-+=@]|[\t\r])"
_NUMBER = r"[-+]?[\d.,]*([eE][-+]?\d+)?|[-+][$€£¥₹]?[\d.,]+ ?[%$€£¥]?"


def guard_cells(text: pa.Array) -> pa.Array:
    is_number = pc.match_substring_regex(text, f"^({_NUMBER})$")
    risky = pc.and_not(pc.match_substring_regex(text, f"^{_FORMULA}"), is_number)
    return pc.if_else(risky, pc.binary_join_element_wise("'", text, ""), text)


def guard_name(name: str) -> str:
    """The name, made safe. One that has an apostrophe already gets another, so that `unguard` restores it."""
    return f"'{name}" if re.match(f"'*{_FORMULA}", name) and not re.fullmatch(_NUMBER, name) else name


def unguard(text: str) -> str:
    return text[1:] if re.match(f"'+{_FORMULA}", text) else text
