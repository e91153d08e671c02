"""The `resources` section."""

import math
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ByteSize,
    Field,
    TypeAdapter,
    ValidationError,
    WithJsonSchema,
)

from hpsearch.base.errors import SettingError
from hpsearch.config.section import Section, Whole

_LEAST_MEMORY = 10**6


def whole_or_fraction(amount: float) -> float:
    if amount > 1 and not float(amount).is_integer():
        raise ValueError(f"expected a whole number, or a fraction below 1, got {amount:g}.")
    return amount


def _bytes(given: Any) -> int:
    try:
        if (size := int(TypeAdapter(ByteSize).validate_python(given))) >= _LEAST_MEMORY:
            return size
    except ValidationError:
        pass
    raise ValueError(f"expected an amount with its unit, like 500MB, 32GB or 32GiB, got {given!r}.")


Amount = Annotated[float, AfterValidator(whole_or_fraction)]
Memory = Annotated[int, BeforeValidator(_bytes), WithJsonSchema({"type": ["integer", "string"]})]


class Resources(Section):
    """What one trial needs. As many trials run at once as there is room for."""

    gpus: Annotated[Amount, Field(ge=0)] | None = None
    """Cards for one trial. With a fraction trials share a card, and with 0 they see none."""
    cpus: Annotated[Amount, Field(gt=0)] | None = None
    """Cores for one trial, and so the threads that its libraries start."""
    memory: Memory | None = None
    """Main memory for one trial, such as 32GB."""
    nodes: Annotated[Whole, Field(ge=1)] = 1
    """On Slurm, the machines that one trial runs on. They share its cards, cores and memory equally."""

    def per_node(self, key: str) -> int:
        """Whole cards or cores, or 0 where none are asked for."""
        if (total := math.ceil(getattr(self, key) or 0)) % self.nodes:
            problem = f"{total} cannot be divided among {self.nodes} nodes (resources.nodes)."
            raise SettingError(("resources", key), problem)
        return int(total // self.nodes)
