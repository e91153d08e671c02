"""Runs one exported format as a user without hpsearch would, and saves its outputs.

python standalone.py MODEL_DIR FORMAT INPUTS.npz OUTPUTS.npz
"""

import subprocess
import sys

import numpy as np


def outputs_of(folder, name, inputs, scratch):
    """`inputs` is by input name. The format runs in a new process, which cannot import hpsearch."""
    np.savez(
        scratch / "inputs.npz", **{k: v.astype(str) if v.dtype == object else v for k, v in inputs.items()}
    )
    command = [sys.executable, "-I", __file__, folder, name, scratch / "inputs.npz", scratch / "outputs.npz"]
    finished = subprocess.run(command, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    with np.load(scratch / "outputs.npz") as outputs:
        return dict(outputs)


def _run(folder, name, inputs):
    if name in ("litert", "onnx"):
        sys.modules["tensorflow"] = sys.modules["keras"] = None
    if name == "litert":
        from ai_edge_litert.interpreter import Interpreter

        runner = Interpreter(f"{folder}/model.tflite").get_signature_runner()
        return runner(
            **{k: np.char.encode(v, "utf-8") if v.dtype.kind == "U" else v for k, v in inputs.items()}
        )
    if name == "onnx":
        import onnxruntime

        session = onnxruntime.InferenceSession(f"{folder}/model.onnx", providers=["CPUExecutionProvider"])
        names = [output.name for output in session.get_outputs()]
        return dict(zip(names, session.run(names, inputs), strict=True))
    import keras
    import tensorflow as tf

    tensors = {key: tf.constant(values) for key, values in inputs.items()}
    if name == "keras":
        return keras.saving.load_model(f"{folder}/model.keras")(tensors)
    loaded = tf.saved_model.load(f"{folder}/saved_model")
    return loaded.signatures["serving_default"](**tensors)


def _plain(output):
    if (array := np.asarray(output)).dtype.kind == "f":
        return array
    return np.array([each.decode() if isinstance(each, bytes) else each for each in array])


if __name__ == "__main__":
    sys.modules["hpsearch"] = None
    folder, name, source, target = sys.argv[1:]
    np.savez(target, **{key: _plain(each) for key, each in _run(folder, name, dict(np.load(source))).items()})
