"""The kinds that a user may declare to keep a column out of the model."""

# For each: the reason that is given for carrying the column, and what the user was trying to do.
CARRIED = {
    "carry": ("excluded", "exclude"),
    "group": ("the groups", "group by"),
    "weight": ("the weights", "weight by"),
    "id": ("id", "set the kind of"),
    "time": ("the time", "take the time from"),
}


def attempt(kind: str) -> str:
    return CARRIED[kind][1] if kind in CARRIED else "set the kind of"
