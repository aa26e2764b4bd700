"""MIL programs and a writer for compiled Core ML models."""

import struct

import numpy as np

LINEAR_WEIGHT = (np.arange(12).reshape(3, 4) / 4).astype(np.float16)
BLOB_REFERENCE = 'BLOBFILE(path = string("@model_path/weights/weight.bin"), offset = uint64(64))'
LINEAR_PROGRAM = f"""func main<ios18>(tensor<fp32, [1, 4]> x) {{
    tensor<fp16, [3, 4]> w = const()[name = string("w"), val = tensor<fp16, [3, 4]>({BLOB_REFERENCE})];
    tensor<fp16, [1, 4]> h = cast(dtype = string("fp16"), x = x);
    tensor<fp16, [1, 3]> y = linear(bias = tensor<fp16, [3]>([0x1p-1, -0x1p+0, 2]), weight = w, x = h);
}} -> (y);"""
CONTROL_FLOW_PROGRAM = """func main<ios18>(state<tensor<fp32, [1, 4]>> s, tensor<fp32, [1, 4]> x) {
    int32 n, tensor<fp32, [1, 4]> sum = while_loop(loop_vars = (int32(0), x))
        (int32 i, tensor<fp32, [1, 4]> u) { bool more = less(x = i, y = int32(3)); } -> (more)
        (int32 j, tensor<fp32, [1, 4]> v) {
            int32 k = add(x = j, y = int32(1));
            tensor<fp32, [1, 4]> w = add(x = v, y = x);
        } -> (k, w);
    bool few = less(x = n, y = int32(2));
    tensor<fp32, [1, 4]> chosen = cond(pred = few) { } -> (x) { } -> (sum);
    write_state(data = chosen, input = s);
    tensor<fp32, [1, 4]> y = read_state(input = s);
} -> (y);"""


def write_compiled_model(directory, functions, data=None, type_code=1):
    data = LINEAR_WEIGHT.tobytes() if data is None else data
    bundle = directory / "m.mlmodelc"
    (bundle / "weights").mkdir(parents=True, exist_ok=True)
    (bundle / "model.mil").write_text(f"program(1.3)\n{{\n{functions}\n}}")
    header = struct.pack("<II56xIIQQ40x", 1, 2, 0xDEADBEEF, type_code, len(data), 128)
    (bundle / "weights/weight.bin").write_bytes(header + data)
    return bundle
