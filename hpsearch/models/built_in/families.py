"""The families beside the MLP, by their names under `space.family`."""

from hpsearch.models.built_in.family import Family
from hpsearch.models.built_in.kernel.family import Kernel, Radial
from hpsearch.models.built_in.sparse import Sparse
from hpsearch.models.built_in.trees import Trees

FAMILIES: dict[str, type[Family]] = {"kernel": Kernel, "radial": Radial, "sparse": Sparse, "trees": Trees}
