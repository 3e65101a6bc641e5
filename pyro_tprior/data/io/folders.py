"""The files below a folder."""

import os
from pathlib import Path


def visible_files(folder: Path) -> list[Path]:
    """The files that are not hidden, in path order. Links are followed, but no folder is read twice."""

    def refuse(error: OSError) -> None:
        raise error

    root = folder.resolve()
    files, seen = [], {root}
    for parent, inner, names in os.walk(folder, onerror=refuse, followlinks=True):
        files += [Path(parent, name) for name in names if not name.startswith(".")]
        below, inner[:] = sorted(name for name in inner if not name.startswith(".")), []
        for name in below:
            real = Path(parent, name).resolve()
            is_detour = Path(parent, name).is_symlink() and (root in real.parents or real in root.parents)
            if real not in seen and not is_detour:
                seen.add(real)
                inner.append(name)
    return sorted(files)
