"""Finds the user's build of llama.cpp and binds it with ctypes. Each struct's layout is verified before it is used."""

from __future__ import annotations

import ctypes
import importlib.util
import os
import re
import shutil
import struct
from ctypes import POINTER, c_bool, c_char_p, c_float, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

from adapter_support import AdapterError

F32_TYPE, F16_TYPE = 0, 1
CACHE_TYPES = {"f32": 0, "f16": 1, "bf16": 30, "q4_0": 2, "q4_1": 3, "q5_0": 6, "q5_1": 7, "q8_0": 8, "iq4_nl": 20}


class Tensor(ctypes.Structure):
    """The leading fields of ggml_tensor."""

    _fields_ = [
        ("type", c_int),
        ("buffer", c_void_p),
        ("ne", c_int64 * 4),
        ("nb", c_size_t * 4),
        ("op", c_int),
        ("op_params", c_int * 16),
        ("flags", c_int),
        ("src", c_void_p * 10),
        ("view_src", c_void_p),
        ("view_offs", c_size_t),
        ("data", c_void_p),
        ("name", ctypes.c_char * 64),
    ]


class InitParameters(ctypes.Structure):
    _fields_ = [("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", c_bool)]


class Batch(ctypes.Structure):
    _fields_ = [
        ("n_tokens", c_int),
        ("token", POINTER(c_int)),
        ("embd", c_void_p),
        ("pos", POINTER(c_int)),
        ("n_seq_id", POINTER(c_int)),
        ("seq_id", POINTER(POINTER(c_int))),
        ("logits", POINTER(ctypes.c_int8)),
    ]


class OpaqueParameters(ctypes.Structure):
    """Room for llama_model_params or llama_context_params. A callee reads only the bytes of its own struct."""

    _fields_ = [("words", c_int64 * 64)]

    def set_field(self, offset: int, format_code: str, *values: int) -> None:
        struct.pack_into(format_code, self, offset, *values)


EvalCallback = ctypes.CFUNCTYPE(c_bool, c_void_p, c_bool, c_void_p)
LogCallback = ctypes.CFUNCTYPE(None, c_int, c_char_p, c_void_p)

# The result type and the argument types of each function.
SIGNATURES: dict[str, tuple[Any, ...]] = {
    "ggml_init": (c_void_p, InitParameters),
    "ggml_free": (None, c_void_p),
    "ggml_new_tensor_2d": (c_void_p, c_void_p, c_int, c_int64, c_int64),
    "ggml_view_1d": (c_void_p, c_void_p, c_void_p, c_int64, c_size_t),
    "ggml_rms_norm": (c_void_p, c_void_p, c_void_p, c_float),
    "ggml_set_name": (c_void_p, c_void_p, c_char_p),
    "ggml_op_desc": (c_char_p, c_void_p),
    "ggml_type_name": (c_char_p, c_int),
    "ggml_nbytes": (c_size_t, c_void_p),
    "ggml_version": (c_char_p,),
    "ggml_backend_tensor_get": (None, c_void_p, c_void_p, c_size_t, c_size_t),
    "ggml_backend_buffer_get_usage": (c_int, c_void_p),
    "ggml_backend_buffer_name": (c_char_p, c_void_p),
    "ggml_backend_reg_count": (c_size_t,),
    "ggml_backend_load_all_from_path": (None, c_char_p),
    "llama_backend_init": (None,),
    "llama_log_set": (None, LogCallback, c_void_p),
    "llama_model_default_params": (OpaqueParameters,),
    "llama_model_load_from_file": (c_void_p, c_char_p, OpaqueParameters),
    "llama_model_get_vocab": (c_void_p, c_void_p),
    "llama_vocab_type": (c_int, c_void_p),
    "llama_vocab_n_tokens": (c_int, c_void_p),
    "llama_tokenize": (c_int, c_void_p, c_char_p, c_int, POINTER(c_int), c_int, c_bool, c_bool),
    "llama_context_default_params": (OpaqueParameters,),
    "llama_init_from_model": (c_void_p, c_void_p, OpaqueParameters),
    "llama_free": (None, c_void_p),
    "llama_batch_init": (Batch, c_int, c_int, c_int),
    "llama_batch_free": (None, Batch),
    "llama_decode": (c_int, c_void_p, Batch),
    "llama_get_logits": (POINTER(c_float), c_void_p),
}


def match_integers(*values: int) -> bytes:
    return re.escape(struct.pack(f"{len(values)}i", *values))


# Builds add and remove fields, so those that the recorder sets are located by the defaults of their neighbours.
MODEL_LAYOUT = re.compile(
    rb"\0{16}(?P<gpu_layers>%b|%b|%b)%b" % tuple(match_integers(value) for value in (-1, 0, 999, 1))
)
CONTEXT_LAYOUT = re.compile(
    rb"(?P<sizes>%b)(?:[\0\1]\0\0\0){0,4}(?P<threads>%b)(?:\0{4})?%b(?P<flash_attention>%b)%b\0{4}(?:.{4})?"
    rb"(?P<callback>\0{16})(?P<cache_types>%b)"
    % (
        match_integers(512, 2048, 512, 1),
        match_integers(4, 4),
        match_integers(-1, -1, -1),
        match_integers(-1),
        re.escape(struct.pack("6f", 0, 0, -1, -1, -1, -1)),
        match_integers(F16_TYPE, F16_TYPE),
    ),
    re.DOTALL,
)


def list_library_directories() -> list[Path]:
    directories = []
    if executable := shutil.which("llama-cli"):
        directory = Path(executable).resolve().parent
        directories += [directory, directory.parent / "lib", directory.parent / "lib64"]
    package = importlib.util.find_spec("llama_cpp")
    if package is not None and package.origin is not None:
        directories.append(Path(package.origin).parent / "lib")
    return directories


def find_library(requested_path: str) -> Path:
    """`requested_path` is a library, a directory that contains one, or empty."""
    if requested_path and Path(requested_path).is_file():
        return Path(requested_path).resolve()
    for directory in [Path(requested_path)] if requested_path else list_library_directories():
        if paths := sorted(directory.glob("libllama.so*")):
            return paths[0].resolve()
    if requested_path:
        raise AdapterError(f"library={requested_path} is neither libllama.so nor a directory that contains it")
    raise AdapterError(
        "a GGUF file has no graph, and no libllama.so was found to build it; put a shared build's llama-cli on PATH "
        "(`conda install -c conda-forge llama.cpp`), run `pip install llama-cpp-python`, or pass "
        "--runtime llama.cpp:library=PATH"
    )


def reject_layout(struct_name: str) -> AdapterError:
    return AdapterError(
        f"this build of llama.cpp has an unknown layout of {struct_name}; update tensorblame, or pass another build "
        "with --runtime llama.cpp:library=PATH"
    )


def locate_fields(layout: re.Pattern[bytes], parameters: OpaqueParameters, struct_name: str) -> dict[str, int]:
    """Returns the offset of each named group of `layout` in the default `parameters`."""
    match = layout.match(bytes(parameters))
    if match is None:
        raise reject_layout(struct_name)
    return {name: match.start(name) for name in layout.groupindex}


def verify_tensor_layout(library: Any) -> None:
    context = library.ggml_init(InitParameters(1 << 16, None, True))
    base = library.ggml_new_tensor_2d(context, F32_TYPE, 3, 5)
    view = library.ggml_view_1d(context, base, 2, 12)
    node = library.ggml_set_name(library.ggml_rms_norm(context, view, 1.0), b"probe")
    base_fields, view_fields, node_fields = map(Tensor.from_address, (base, view, node))
    is_known_layout = (
        (list(base_fields.ne), list(base_fields.nb), base_fields.op) == ([3, 5, 1, 1], [4, 12, 60, 60], 0)
        and (view_fields.view_src, view_fields.view_offs) == (base, 12)
        and (node_fields.src[0], node_fields.op_params[0], node_fields.name) == (view, 0x3F800000, b"probe")
    )
    library.ggml_free(context)
    if not is_known_layout:
        raise reject_layout("ggml_tensor")


def list_back_end_directories(library_path: Path) -> list[Path]:
    return [library_path.parent, library_path.parent.parent / "bin"]


def list_build_files(library_path: Path) -> list[str]:
    """Returns the path of libllama, and those of the ggml libraries that belong to it."""
    paths = [path for directory in list_back_end_directories(library_path) for path in directory.glob("libggml*")]
    return sorted({str(path.resolve()) for path in [library_path, *paths] if path.is_file()})


def load_library(requested_path: str = "") -> Any:
    path = find_library(requested_path)
    os.environ["GGML_NO_BACKTRACE"] = "1"  # a debugger's output would displace the message of a failed assertion
    try:
        library = ctypes.CDLL(str(path))
        for name, (result_type, *argument_types) in SIGNATURES.items():
            function = getattr(library, name)
            function.restype, function.argtypes = result_type, argument_types
    except (OSError, AttributeError) as error:
        raise AdapterError(
            f"cannot use {path}: {error}; pass another build with --runtime llama.cpp:library=PATH"
        ) from None
    verify_tensor_layout(library)
    # ggml's own search for dynamically loaded back ends includes the working directory, which may be the model's.
    for directory in list_back_end_directories(path):
        if library.ggml_backend_reg_count() == 0:
            library.ggml_backend_load_all_from_path(bytes(directory))
    return library
