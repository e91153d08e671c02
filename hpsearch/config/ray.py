"""The `ray` section."""

from typing import Annotated

from pydantic import Field, field_validator

from hpsearch.config.section import Section, Whole


class RaySettings(Section):
    """Without an address, the rest is not used."""

    address: Annotated[str, Field(min_length=1)] | None = None
    """The cluster that runs the trials: HOST:PORT, auto, or local to start one. Also --ray."""
    cpus: Annotated[float, Field(gt=0)] = 1
    """For each rank of a trial."""
    gpus: Annotated[float, Field(ge=0)] = 0
    """For each rank of a trial. With a fraction, trials share a GPU."""
    ranks: Annotated[Whole, Field(ge=1)] = 1
    """The processes that train one trial together. More than 1 implies the multi strategy."""

    @field_validator("cpus", "gpus")
    @classmethod
    def _check_fraction(cls, amount: float) -> float:
        if amount > 1 and not amount.is_integer():
            raise ValueError(f"expected a whole number, or a fraction below 1, got {amount:g}.")
        return amount
