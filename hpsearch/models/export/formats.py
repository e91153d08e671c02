"""The export formats. Each has a module that writes it, and runs it again from its files alone."""

from dataclasses import dataclass
from importlib import import_module
from types import ModuleType


@dataclass(frozen=True)
class ModelFormat:
    file_name: str
    module_name: str
    converts_with: tuple[str, ...] = ()
    """Optional packages. With any, its module has `write(saved_model, path)` and `run(path, inputs)`. With
    none, it has `write(model, sample, path)` and `load(path)`."""
    seconds_per_network: float = 0.0

    def seconds_to_convert(self, networks: int, lookups: int) -> float:
        """An estimate, with its verification."""
        return 1.0 + self.seconds_per_network * networks + 0.05 * lookups

    @property
    def module(self) -> ModuleType:
        """For workers only, since it imports TensorFlow."""
        return import_module(f"{__package__}.{self.module_name}")


FORMATS = {
    "keras": ModelFormat("model.keras", "to_keras"),
    "saved_model": ModelFormat("saved_model", "to_saved_model"),
    "litert": ModelFormat("model.tflite", "to_litert", ("ai_edge_litert",), 0.2),
    "onnx": ModelFormat("model.onnx", "to_onnx", ("tf2onnx", "onnx", "onnxruntime"), 0.8),
}
