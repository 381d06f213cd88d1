"""Finding out whether a program is slower than the eager call that it stands for.

Only an eager call can tell, and it rounds differently. So a program is timed against one only if there is a reason
to doubt it, and only once it has cost enough time to matter.
"""

import math
from time import perf_counter

clock = perf_counter

WORTH_ASKING = 0.2
"""Seconds that a program must have taken, going by its quickest run."""
TRIALS = 3
MARGIN = 1.5

_FEWEST_RUNS = 3
# Rough costs in seconds, which only decide whether there is doubt.
_EAGER_STEP, _CALL, _PYTHON_CALL = 1.5e-6, 15e-6, 5e-6
_WORK_OVER_OVERHEAD = 10  # beyond this, the time goes to work that an eager call has to do as well


class Race:
    """The times of the calls of one signature."""

    def __init__(self, steps: int, python_calls: int, traced: float, is_doubted: bool = False) -> None:
        """`traced` is how long the traced call took, which is longer than an eager one would have."""
        overhead = _CALL + python_calls * _PYTHON_CALL
        self._overhead = overhead if overhead > steps * _EAGER_STEP else 0.0
        self._traced = math.inf if python_calls else traced  # a rolled loop may run far longer than it did then
        self._is_doubted = is_doubted
        self._quickest, self._total, self._runs = math.inf, 0.0, 0
        self._eager: list[float] = []
        self.wants_trial = self.is_over = False

    def ran(self, seconds: float) -> None:
        """Note the time of a compiled call."""
        self._runs += 1
        self._total += seconds
        if seconds < self._quickest:  # other work on the machine can only add time
            self._quickest = seconds
        if self._quickest * self._runs >= WORTH_ASKING and self._runs >= _FEWEST_RUNS:
            mostly_overhead = self._total / self._runs < _WORK_OVER_OVERHEAD * self._overhead
            self.wants_trial = self._is_doubted or mostly_overhead or self._quickest > MARGIN * self._traced
            self.is_over = not self.wants_trial

    def ran_eagerly(self, seconds: float) -> str | None:
        """Note the time of a trial. Once each of them has clearly won, return the reason for dropping the program."""
        self._eager.append(seconds)
        beaten = MARGIN * seconds < self._quickest
        if beaten and len(self._eager) < TRIALS:
            return None
        self.wants_trial, self.is_over = False, True
        ratio = self._quickest / max(*self._eager, 1e-9)
        return f"its program took {ratio:.1f} times as long as an eager call" if beaten else None
