"""Passes tensors of many element types through a runtime, in one model."""

import ml_dtypes
import numpy as np
from onnx import TensorProto, helper

from support.adapters import check_with_runtime

INTEGER_TYPES = ["INT8", "INT16", "INT32", "INT64", "UINT8", "UINT16", "UINT32", "UINT64"]
NUMPY_TYPES = ["DOUBLE", "FLOAT", "FLOAT16", "BOOL", *INTEGER_TYPES]
FLOAT8_TYPES = ["FLOAT8E4M3FN", "FLOAT8E4M3FNUZ", "FLOAT8E5M2", "FLOAT8E5M2FNUZ"]
SUB_BYTE_INTEGER_TYPES = ["INT4", "UINT4", "INT2", "UINT2"]


def make_test_values(dtype, max_magnitude=2.0**64):
    """Returns values that use the sign bit and are exact in float32. The odd count leaves a packed byte incomplete."""
    if dtype.name == "bool":
        return np.array([True, False, True, True, False])
    if "int" in dtype.name:
        limits = ml_dtypes.iinfo(dtype)
        values = [max(limits.min, -max_magnitude), 1, 0, min((limits.max + 1) // 4 * 3, max_magnitude), 1]
        return np.array(values, dtype if dtype.kind in "iu" else np.int8)
    return np.float32([0.25, 1, 4, 2, 0.5] if "e8m0" in dtype.name else [-1.5, 1, 4, 0, 0.5])


def assert_types_round_trip(
    directory, runtime, cast_types, identity_types=(), opset=21, max_magnitude=2.0**64, **options
):
    """Casts `cast_types`, up to `max_magnitude`, to float32 and back. The runtime cannot cast `identity_types`."""
    nodes, input_values, output_values, inputs = [], [], [], {}
    for name in [*cast_types, *identity_types]:
        type_code = getattr(TensorProto, name)
        dtype = helper.tensor_dtype_to_np_dtype(type_code)
        inputs[name] = make_test_values(dtype) if name in identity_types else make_test_values(dtype, max_magnitude)
        input_values.append(helper.make_tensor_value_info(name, type_code, [5]))
        output_values.append(helper.make_tensor_value_info(f"{name}_result", type_code, [5]))
        if name in identity_types:
            nodes.append(helper.make_node("Identity", [name], [f"{name}_result"]))
            continue
        nodes.append(helper.make_node("Cast", [name], [f"{name}_wide"], to=TensorProto.FLOAT))
        nodes.append(helper.make_node("Cast", [f"{name}_wide"], [f"{name}_result"], to=type_code))
        output_values.append(helper.make_tensor_value_info(f"{name}_wide", TensorProto.FLOAT, [5]))
    graph = helper.make_graph(nodes, "round_trip", input_values, output_values)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=13)
    report = check_with_runtime(directory, model, runtime, inputs=inputs, **options)
    assert (report["verdict"], report["unchecked_nodes"]) == ("identical", 0), report["text"]
    assert [output["equal"] for output in report["outputs"]] == [5] * len(output_values)
