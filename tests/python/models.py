"""A small model for ONNX Runtime."""

import onnxruntime
from onnx import TensorProto, helper


def relu_session(shared=None):
    """Computes y = relu(x) + x. `shared` is its session.use_env_allocators."""
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n"]) for name in "xy")
    nodes = [helper.make_node("Relu", ["x"], ["t"]), helper.make_node("Add", ["t", "x"], ["y"])]
    graph = helper.make_graph(nodes, "relu", [x], [y])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    options = onnxruntime.SessionOptions()
    if shared:
        options.add_session_config_entry("session.use_env_allocators", shared)
    return onnxruntime.InferenceSession(model.SerializeToString(), options)
