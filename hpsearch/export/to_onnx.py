"""The ONNX format. It comes from the SavedModel, since Keras's own export breaks on string lookups."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import tensorflow as tf
from tf2onnx import optimizer, tf_loader, tfonnx
from tf2onnx.handler import tf_op

from hpsearch.export.serving import Columns, as_numpy

_OPSET = 17
_LOOKUP_OPSET = onnx.helper.make_opsetid("ai.onnx.ml", 2)


@tf_op("Erfc")
class _Erfc:
    """GELU is built from it, and tf2onnx has no rule of its own."""

    @classmethod
    def version_9(cls, graph: Any, node: Any, **_: Any) -> None:
        one = graph.make_const(f"{node.name}/one", np.array(1, np.float32))
        erf = graph.make_node("Erf", node.input)
        node.type = "Sub"
        graph.replace_inputs(node, [one.output[0], erf.output[0]])


def _keep_selections(_: Any, nodes: list[Any]) -> list[Any]:
    """tf2onnx would select by multiplying with 0 and 1, which lets a missing value's NaN through."""
    for node in nodes:
        if node.type in ("Select", "SelectV2"):
            node.set_attr("handles_nan", True)
    return nodes


def write(saved_model: Path, path: Path) -> None:
    frozen, inputs, outputs, tables, names = tf_loader.from_saved_model(
        str(saved_model),
        None,
        None,
        tag="serve",
        signatures=["serving_default"],
        return_initialized_tables=True,
        return_tensors_to_rename=True,
    )
    with tf.Graph().as_default() as source:
        tf.import_graph_def(frozen, name="")
        graph = tfonnx.process_tf_graph(
            source,
            opset=_OPSET,
            extra_opset=[_LOOKUP_OPSET],
            custom_rewriter=[_keep_selections],
            input_names=inputs,
            output_names=outputs,
            tensors_to_rename=names,
            initialized_tables=tables,
        )
    onnx.save(optimizer.optimize_graph(graph).make_model("hpsearch"), path)


def run(path: Path, inputs: Columns) -> Columns:
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, map(as_numpy, session.run(names, dict(inputs))), strict=True))
