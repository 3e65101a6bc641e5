"""When a recording is worth its cost. The unit is one plain step.

The prices are fixed and no clock is read, so the same calls always take the same path.
"""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from ..._internals import autograd_nodes

TRIAL = 6.5  # With its snapshot.
RECORDING = 14.0
_PRICE = TRIAL + RECORDING
_START, _CEILING = _PRICE + 2.2 * TRIAL, 200.0  # The first steps often set something up, which fails their trials.
_EARNED_BY_PLAIN_STEP, _EARNED_BY_REPLAY = 0.01, 0.5
_WHOLE_REPLAY, _LOOK_UP = 0.4, 0.04
_SOON = 8  # What comes back within this many steps is likely to repay a recording within a few hundred.
_RARE_VISITS, _FEW_PATHS = 32, 4
# In nodes of autograd's graph. Recording a large step takes seconds, which a short run would never get back.
_LARGE, _NODES_A_VISIT, _LARGE_VISITS = 1000, 20, 150


class Merit:
    """One recording's recent savings, less the cost of its failed replays. Below zero, the recording is dropped."""

    def __init__(self, now: int) -> None:
        self.left = 2.0
        self.made = self.used = now

    def miss(self, progress: float) -> None:
        self.left -= _LOOK_UP + progress * _WHOLE_REPLAY


class Demand:
    """How often one kind of arguments comes, and the `sizes` of its last plain steps."""

    def __init__(self, now: int) -> None:
        self.sizes = deque([0], maxlen=_SOON)
        self._visits = self._gap = 0
        self._last = now

    def visit(self, now: int) -> None:
        self._visits, self._gap, self._last = self._visits + 1, now - self._last, now

    @contextmanager
    def measuring(self) -> Iterator[None]:
        """Note the size of the plain step that runs within it."""
        start = autograd_nodes()
        yield
        self.sizes.append(autograd_nodes() - start)

    def is_too_rare(self) -> bool:
        return self._gap > _SOON and self._visits < _RARE_VISITS

    def is_erratic(self) -> bool:
        """Whether its steps take many paths, as when they loop to a batch's longest sequence."""
        return len(set(self.sizes) - {0}) > _FEW_PATHS

    def is_too_large(self) -> bool:
        return self._visits < min((self.sizes[-1] - _LARGE) / _NODES_A_VISIT, _LARGE_VISITS)


class Budget:
    """The work that one `CompiledSVI` may still spend on recording. Steps add to it, and replayed ones add most.

    It starts with enough for one recording, and lends the price of a second and a third when there is a sign that
    they will be used.

    Attributes:
        now: The number of the step under way.
    """

    def __init__(self) -> None:
        self.left, self.now = _START, 0
        self._recordings = self._loans = self._newest = self._alike = 0
        self._last_miss: tuple | None = None
        self._may_differ = False

    def allows_recording(self) -> bool:
        return self.left >= _PRICE

    def spend(self, price: float) -> None:
        self.left -= price

    def end_step(self, replayed: bool) -> None:
        self.left = min(self.left + (_EARNED_BY_REPLAY if replayed else _EARNED_BY_PLAIN_STEP), _CEILING)
        self.now += 1

    def recorded(self) -> Merit:
        self._recordings, self._newest = self._recordings + 1, self.now
        return Merit(self.now)

    def hit(self, merit: Merit, demand: Demand) -> None:
        """Note a replay. If a recording still serves after a newer one was made, the program goes round a few cases."""
        if self._loans < 2 and 0 < self.now - merit.used <= _SOON and not demand.is_erratic():
            self.lend(up_to=2 if merit.made < self._newest else 1)
        merit.left, merit.used, self._alike = min(merit.left + _EARNED_BY_REPLAY, 20.0), self.now, 0

    def missed(self, how: tuple | None, may_differ: bool) -> None:
        """Note why no recording fits. If that stays the same, the program has settled, on another path.

        Args:
            how: None once the recordings that would tell have been dropped.
            may_differ: Whether steps that miss in this way may still differ from each other.
        """
        is_alike = self._alike >= _SOON // 2 if how is None else how == self._last_miss
        self._alike, self._last_miss = self._alike + 1 if is_alike else 0, how
        self._may_differ = may_differ if how else self._may_differ
        if self._alike == _SOON:
            self.lend(up_to=1 if self._may_differ else 2)

    def lend(self, up_to: int = 1) -> None:
        if self._loans < min(up_to, self._recordings):
            self._loans += 1
            self.left += _PRICE
