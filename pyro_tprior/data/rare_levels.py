"""Removes the levels that fewer than three units hold, so that no run folder or sample can name them."""

from dataclasses import replace

import numpy as np

from .dataset import Dataset, chunks, spool
from .io.listing import listed
from .units import MIN_UNITS, holders


def without_rare_levels(data: Dataset) -> Dataset:
    """Their cells get the code of an unknown level. A category that is left with no level is carried."""
    if not (data.columns and data.levels):
        return data
    from .io.levels import PLACEHOLDER, are_truths, codes_of

    levels, recoded = dict(data.levels), {}
    for index, name in enumerate(data.columns):
        if name in levels and not are_truths(known := levels[name]):
            counts = holders(data.values[:, index], data.units, len(known) + 1)[:-1]
            is_common = (counts >= MIN_UNITS) & (np.array(known, object) != PLACEHOLDER)
            # A few levels that no row holds are a categorical's own scale, and its dtype needs them.
            if counts[~is_common].any() or 2 * is_common.sum() < len(known):
                levels[name] = [level for level, kept in zip(known, is_common) if kept]
                recoded[index] = np.array([*codes_of(known, levels[name]), len(levels[name]), np.nan])
    if not recoded:
        return data
    carried = data.carried | {name: "no level has three rows" for name, kept in levels.items() if not kept}
    if not (kept := [index for index, name in enumerate(data.columns) if name not in carried]):
        raise ValueError(f"{data.name} has no column to model: {listed(carried)}")

    def recode(block: np.ndarray) -> np.ndarray:
        block = block.copy()
        for index, codes in recoded.items():
            block[:, index] = codes[np.nan_to_num(block[:, index], nan=-1).astype(int)]
        return block[:, kept]

    return replace(
        data,
        values=spool(recode(block) for _, block in chunks(data.values)),
        shape=(len(kept),),
        columns=[data.columns[index] for index in kept],
        carried=carried,
        levels={name: each for name, each in levels.items() if each},
        types={name: each for name, each in data.types.items() if name not in carried},
        positions=[data.positions[index] for index in kept],
    )
