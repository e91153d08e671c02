"""The families beside the MLP, by their names under `space.family`."""

from hpsearch.trainables.mlp.families.base import Family
from hpsearch.trainables.mlp.families.kernel.family import Kernel
from hpsearch.trainables.mlp.families.trees import Trees

FAMILIES: dict[str, type[Family]] = {"kernel": Kernel, "trees": Trees}
