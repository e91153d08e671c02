"""The `ray` section."""

from typing import Annotated

from pydantic import Field

from hpsearch.base.errors import SettingError
from hpsearch.config.resources import Amount, Resources
from hpsearch.config.section import Section, Whole


class RaySettings(Section):
    """Without an address, the rest is not used."""

    address: Annotated[str, Field(min_length=1)] | None = None
    """The cluster that runs the trials: HOST:PORT, auto, or local to start one. Also --ray."""
    cpus: Annotated[Amount, Field(gt=0)] = 1
    """For each rank, in place of its share of resources.cpus."""
    gpus: Annotated[Amount, Field(ge=0)] = 0
    """For each rank, in place of its share of resources.gpus. With a fraction, trials share a GPU."""
    ranks: Annotated[Whole, Field(ge=1)] = 1
    """The processes that train one trial together. More than 1 implies the multi strategy."""

    def bundle(self, resources: Resources) -> dict[str, float]:
        """What one rank needs, by Ray's names."""
        rank = self.with_defaults(
            **{key: total / self.ranks for key, total in resources if total and key in ("cpus", "gpus")}
        )
        for key, amount in (("cpus", rank.cpus), ("gpus", rank.gpus)):
            if amount > 1 and amount % 1:
                problem = f"{amount * self.ranks:g} cannot be divided among {self.ranks} ranks (ray.ranks)."
                raise SettingError(("resources", key), problem)
        needs = {"CPU": rank.cpus, "GPU": rank.gpus, "memory": (resources.memory or 0) // self.ranks}
        return {name: amount for name, amount in needs.items() if amount}
