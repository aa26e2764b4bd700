"""Builders of ONNX models and protobuf fields for the reader tests."""

import numpy as np
import onnx
from onnx import helper, numpy_helper, parser

WEIGHT = np.array([1.5, -2.0, 3.0], np.float32)


def parse_onnx_text(body, opset=18):
    return parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]> {body}')


def build_initializer_model(tensor):
    """Builds a model whose output is its only initializer, "w"."""
    model = parse_onnx_text("g () => (float[] y) { y = Identity(w) }", opset=25)
    is_sparse = isinstance(tensor, onnx.SparseTensorProto)
    model.graph.output[0].type.tensor_type.elem_type = (tensor.values if is_sparse else tensor).data_type
    (model.graph.sparse_initializer if is_sparse else model.graph.initializer).append(tensor)
    return model


def encode_field(field_number, payload):
    """Encodes `payload` as a length-delimited protobuf field."""
    length, size = bytearray(), len(payload)
    while size >= 128:
        length.append(size & 127 | 128)
        size >>= 7
    return bytes([field_number << 3 | 2, *length, size]) + payload


def build_sparse_model(indices, shape=(2, 3)):
    return build_initializer_model(
        helper.make_sparse_tensor(
            numpy_helper.from_array(WEIGHT, "w"), numpy_helper.from_array(np.array(indices)), shape
        )
    )


LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n"


def build_nested_calls(depth, calls):
    """Builds `depth` levels of local functions, each of which calls the next function `calls` times."""
    functions = ""
    for level in range(depth):
        body = " ".join(f"v{call + 1} = local.F{level + 1}(v{call})" for call in range(calls))
        functions += f'<domain: "local", opset_import: ["local": 1]> F{level} (v0) => (v{calls}) {{ {body} }}'
    functions += f'<domain: "local", opset_import: ["": 18]> F{depth} (x) => (y) {{ y = Neg(x) }}'
    return parse_onnx_text("g (float[1] x) => (float[1] y) { y = local.F0(x) }" + functions)
