"""The configurations that were asked for, and that `study.require` keeps from running."""

from collections.abc import Mapping
from typing import Any

from hpsearch.config.requirements import Requirements


class Requests:
    def __init__(self, rules: Requirements) -> None:
        self._rules = rules
        self._refusals: dict[str | int, str | None] = {}
        self.unsaid: list[str] = []
        """A sentence for each that was refused, until the user is told."""

    def admit(self, key: str | int, given: Mapping[str, Any]) -> bool:
        """`key` is a queued trial's number, or the digest of a configuration that is to be tried first."""
        if key not in self._refusals:
            self._refusals[key] = refusal = self._rules.refusal(given)
            if refusal:
                which = f"Trial {key} stays queued" if isinstance(key, int) else "A first guess is left out"
                self.unsaid.append(f"{which}: {refusal}")
        return self._refusals[key] is None
