"""Import this before TensorFlow, so that a name in its namespaces, such as `tf.nn.relu`, loads on first use.

The built-in network uses few of them, and the others are a third of the import. A user's model gets them all,
since it may count on what one registers as it loads.
"""

import re
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

_DEFERRED = ("tensorflow._api.v2.", "tensorflow.saved_model", "tensorflow.python.saved_model.load_v1_in_v2")
"""Keras imports the second by that name. The third loads TensorFlow 1's models, and brings TensorBoard."""
_IMPORT = re.compile(r"^from (\S+) import (\w+)(?: as (\w+))?", re.MULTILINE)
"""A namespace is a generated file of such lines."""


class _Deferring(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        def load(attribute: str) -> Any:
            lines = _IMPORT.findall(self.get_data(self.path).decode())
            origins = {alias or name: (source, name) for source, name, alias in lines}
            if attribute not in origins:
                del vars(module)["__getattr__"]
                SourceFileLoader.exec_module(self, module)
                return getattr(module, attribute)
            source, name = origins[attribute]
            value = (
                import_module(f"{source}.{name}")
                if source == self.name
                else getattr(import_module(source), name)
            )
            return vars(module).setdefault(attribute, value)

        vars(module)["__getattr__"] = load


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, _: object = None) -> ModuleSpec | None:
        if name == "tensorflow._api.v2.lite":
            import_module("tensorflow.lite")  # Imported later, this package would take the namespace's place.
        spec = PathFinder.find_spec(name, path) if name.startswith(_DEFERRED) else None
        if spec and spec.origin:
            spec.loader = _Deferring(name, spec.origin)
        return spec


sys.meta_path.insert(0, _Finder())
