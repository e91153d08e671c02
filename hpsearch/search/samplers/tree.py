"""What the trials so far have mapped of a define-by-run space, which is never known whole.

The tree has a level for each parameter, in the order drawn. That is enough to steer clear of used-up
branches, and to tell when none is left.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import islice

from hpsearch.base.trial import Params, Scalar
from hpsearch.config.dimensions import Dimension, Range
from hpsearch.storage.observation import Observation

ENDLESS = 2**62
_MOST_ASKED = 100


@dataclass(slots=True)
class Tree:
    branches: dict[tuple[str, Scalar], "Tree"] = field(default_factory=dict)
    size: int = 0
    """How many values the next parameter has."""
    trials: int = 0
    arriving: int = 0
    """The running trials that have drawn no further than here."""
    room_below: int = 0

    @property
    def room(self) -> int:
        """At least how many untried configurations start here."""
        if not self.branches:
            return int(not self.trials)
        return max(0, self.size - len(self.branches) + self.room_below - self.arriving)

    def has_room(self) -> bool:
        return self.room > 0 or (not self.branches and self.arriving == self.trials)

    def room_after(self, params: Params) -> int:
        node = self
        for step in params.items():
            if step not in node.branches:
                return 1
            node = node.branches[step]
        return node.room

    def is_endless_after(self, params: Params, dimensions: Mapping[str, Dimension]) -> bool:
        """A new number of a range is taken to lead where all the others have."""
        node = self
        for step in params.items():
            if step not in node.branches:
                is_alike = isinstance(dimensions[step[0]], Range) and bool(node.branches)
                return is_alike and all(
                    each.room > ENDLESS // 2 for each in islice(node.branches.values(), _MOST_ASKED)
                )
            node = node.branches[step]
        return node.room > ENDLESS // 2

    def count(self, trial: Observation, change: int) -> None:
        """Add the trial with 1, or take it out again with -1."""
        node, path = self, []
        for step in trial.params.items():
            node.size = node.size if node.branches else trial.dimensions[step[0]].size or ENDLESS
            known = node.branches.get(step)
            path.append((node, step, known.room if known else 0))
            node = node.branches.setdefault(step, Tree())
        node.trials += change
        node.arriving += change * (trial.outcome is None)
        for parent, step, room_before in reversed(path):
            parent.trials += change
            parent.room_below += (node.room if node.trials else 0) - room_before
            if not node.trials:
                del parent.branches[step]
            node = parent
