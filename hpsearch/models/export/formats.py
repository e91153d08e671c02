"""The export formats. Each has a module that writes it, and runs it again from its files alone."""

from dataclasses import dataclass
from importlib import import_module
from types import ModuleType


@dataclass(frozen=True)
class ModelFormat:
    file_name: str
    module_name: str
    converts_with: tuple[str, ...] = ()
    """Optional packages. With any, its module has `write(saved_model, path)`; with none, `write(model,
    sample, path)`. Either has `run(path, inputs)`."""

    @property
    def module(self) -> ModuleType:
        """For workers only, since it imports TensorFlow."""
        return import_module(f"{__package__}.{self.module_name}")


FORMATS = {
    "keras": ModelFormat("model.keras", "to_keras"),
    "saved_model": ModelFormat("saved_model", "to_saved_model"),
    "litert": ModelFormat("model.tflite", "to_litert", ("ai_edge_litert",)),
    "onnx": ModelFormat("model.onnx", "to_onnx", ("tf2onnx", "onnx", "onnxruntime")),
}
