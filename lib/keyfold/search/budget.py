"""How much work a search may do. Counts bound it, so that it is repeatable; the clock is only a backstop."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import takewhile
from typing import TypeVar

USUAL_SECONDS = 120

Item = TypeVar("Item")


@dataclass
class Budget:
    seconds: float = USUAL_SECONDS
    ran_out: bool = False
    _start: float = field(default_factory=time.monotonic)

    def affords(self, usual_work: float, each: float, most: int) -> int:
        """How many pieces of work to do, where the usual budget pays for `usual_work` and for `most` pieces at most."""
        return max(1, round(min(usual_work / max(each, 1), most) * self.seconds / USUAL_SECONDS))

    def is_spent(self) -> bool:
        """Only to be asked where there is more to do, since a yes is reported."""
        self.ran_out = time.monotonic() - self._start > self.seconds
        return self.ran_out

    def while_it_lasts(self, items: Iterable[Item]) -> Iterator[Item]:
        return takewhile(lambda _: not self.is_spent(), items)
