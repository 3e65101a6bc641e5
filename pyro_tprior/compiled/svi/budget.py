"""How much work may go into recordings that have not paid for themselves. The unit is one plain step.

The prices are fixed and no clock is read, so the same calls always take the same path.
"""

SNAPSHOT = 0.5
TRIAL = 6.0
RECORDING = 14.0
_START, _CEILING = 65.0, 200.0
_EARNED_BY_PLAIN_STEP, _EARNED_BY_REPLAY = 0.01, 0.35
_WHOLE_REPLAY, _LOOK_UP = 0.4, 0.04


class Budget:
    """The work that one `CompiledSVI` may still spend on recording. Steps add to it, and replayed ones add most."""

    def __init__(self) -> None:
        self.left = _START

    def allows_recording(self) -> bool:
        return self.left >= SNAPSHOT + TRIAL + RECORDING

    def spend(self, price: float) -> None:
        self.left -= price

    def earn(self, replayed: bool) -> None:
        self.left = min(self.left + (_EARNED_BY_REPLAY if replayed else _EARNED_BY_PLAIN_STEP), _CEILING)


class Merit:
    """One recording's recent savings, less the cost of its failed replays. Below zero, the recording is dropped."""

    def __init__(self) -> None:
        self.left = 2.0

    def hit(self) -> None:
        self.left = min(self.left + _EARNED_BY_REPLAY, 20.0)

    def miss(self, progress: float) -> None:
        self.left -= _LOOK_UP + progress * _WHOLE_REPLAY
