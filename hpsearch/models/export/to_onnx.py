"""The ONNX format. It comes from the SavedModel, since Keras's own export breaks on string lookups."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import tensorflow as tf
from tf2onnx import optimizer, tf_loader, tfonnx
from tf2onnx.handler import tf_op

from hpsearch.models.export.names import Columns
from hpsearch.models.export.runtimes import in_batches, onnx_runner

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
    frozen, inputs, outputs, function, _, tables, names = tf_loader.from_saved_model(
        str(saved_model),
        None,
        None,
        tag="serve",
        signatures=["serving_default"],
        return_concrete_func=True,
        return_initialized_tables=True,
        return_tensors_to_rename=True,
    )
    # tf2onnx takes the inputs' names from the graph, where they are in lower case.
    as_written = {name.lower(): name for name in function.structured_input_signature[1]}
    names = {tensor: as_written.get(name, name) for tensor, name in names.items()}
    with tf.Graph().as_default() as source:
        tf.import_graph_def(frozen, name="")
        graph = tfonnx.process_tf_graph(
            source,
            opset=_OPSET,
            extra_opset=[_LOOKUP_OPSET],
            custom_rewriter=[_keep_selections],
            input_names=inputs,
            output_names=outputs,
            initialized_tables=tables,
        )
    model = optimizer.optimize_graph(graph).make_model("hpsearch")
    _name_ends(model.graph, names)
    onnx.save(model, path)


def _name_ends(graph: Any, names: dict[str, str]) -> None:
    """Done last, so that the converter never meets a column that is named like one of its own nodes."""
    for end in graph.input:
        graph.node.insert(0, onnx.helper.make_node("Identity", [names[end.name]], [end.name]))
        end.name = names[end.name]
    for end in graph.output:
        graph.node.append(onnx.helper.make_node("Identity", [end.name], [names[end.name]]))
        end.name = names[end.name]


def run(path: Path, inputs: Columns) -> Columns:
    return in_batches(onnx_runner(path), inputs)
