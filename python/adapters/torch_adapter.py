"""Runs a graph of ATen operators on PyTorch, eagerly or through a torch.compile back end."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import json
import os
import re
import sys
import tempfile
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch
from adapter_support import reraise_as_adapter_error
from torch_placement import BackendRecorder
from torch_program import Json, Program


@reraise_as_adapter_error("convert an output")
def to_array(value: Any) -> np.ndarray | None:
    if isinstance(value, (bool, int, float)):
        return np.asarray(value)
    if not isinstance(value, torch.Tensor):
        return None
    tensor = value.resolve_conj().resolve_neg()
    if tensor.is_floating_point() and tensor.dtype not in (torch.float16, torch.float64):
        tensor = tensor.float()
    return np.asarray(tensor.numpy())


def import_user_module(name: str) -> ModuleType:
    """Imports `name`, which is a module name or the path of a .py file."""
    if not name.endswith(".py"):
        return importlib.import_module(name)
    spec = importlib.util.spec_from_file_location(f"user_{Path(name).stem}", name)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def find_backend(name: str) -> Any:
    module_name, _, function_name = name.rpartition(":")
    if module_name:
        return getattr(import_user_module(module_name), function_name)
    if name not in torch.compiler.list_backends(exclude_tags=()):
        known_backends = ", ".join(["eager", "aot_eager", *torch.compiler.list_backends()])
        raise ValueError(f"no back end {name}; expected FILE.py:FUNCTION, MODULE:FUNCTION or one of {known_backends}")
    return importlib.import_module("torch._dynamo").lookup_backend(name)


def enable_persistent_compile_cache() -> None:
    """Inductor keeps its kernels and precompiled headers under Python's temporary directory, which is deleted on exit.

    That directory remains in use if the user has no writable cache directory.
    """
    directory = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "tensorblame")
    with contextlib.suppress(OSError):
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
        tempfile.tempdir = str(directory)


def parse_option(text: str) -> Any:
    try:
        return json.loads({"True": "true", "False": "false"}.get(text, text))
    except ValueError:
        return text


class Adapter:
    takes_float32 = True  # for types that NumPy does not support; the graph declares the actual types

    def __init__(
        self,
        device: str = "cpu",
        dtype: str = "",
        backend: str = "",
        load: str = "",
        threads: str = "0",
        **backend_options: str,
    ) -> None:
        """`load` is imported first, to register a device or a back end. `backend_options` go to the back end."""
        if backend_options and not backend:
            raise ValueError(f"no option {min(backend_options)}; expected device, dtype, backend, load or threads")
        if dtype not in ("", "bfloat16", "float16", "float32", "float64"):
            raise ValueError(f"dtype takes bfloat16, float16, float32 or float64, not {dtype}")
        # The cache's key omits any lowering that `load` registers, so a changed module could get a stale kernel.
        if backend == "inductor" and not load:
            enable_persistent_compile_cache()
        if load:
            import_user_module(load)
        if int(threads) > 0:
            torch.set_num_threads(int(threads))
        self.device = torch.zeros(1, device=device).device
        self.dtype = getattr(torch, dtype) if dtype else None
        torch.set_default_dtype(self.dtype or torch.float32)
        self.backend_name, self.backend = backend, find_backend(backend) if backend else None
        self.options = {key: parse_option(value) for key, value in backend_options.items()}
        description_parts = [
            f"torch {torch.__version__}",
            device,
            dtype,
            f"back end {Path(backend).name}" if backend else "eager",
        ]
        self.description = ", ".join(filter(None, description_parts))
        self.precision_options = {"float": "dtype=float32"} if dtype in ("bfloat16", "float16") else {}
        self.recorder: BackendRecorder | None = None

    def run(self, model: str, inputs: dict[str, np.ndarray], outputs: list[str]) -> dict[str, np.ndarray | None]:
        self.recorder = None
        try:
            return self.run_program(self.load_program(model, inputs, copy_views=False))
        except Exception as error:
            # Serialised tensors have no strides, so a subgraph may contain a view that is valid only for the original
            # memory layout.
            if not re.search("view size is not compatible|Cannot view a tensor", str(error)):
                raise
        return self.run_program(self.load_program(model, inputs, copy_views=True))

    def load_program(self, model: str, inputs: dict[str, np.ndarray], copy_views: bool) -> Program:
        with reraise_as_adapter_error("build the program"):
            return Program(Path(model), inputs, self.device, self.dtype, copy_views)

    def run_program(self, program: Program) -> dict[str, np.ndarray | None]:
        function = program.module.forward
        if self.backend_name == "inductor":
            torch.compiler.reset()
            function = torch.compile(program.module, fullgraph=True, dynamic=False, options=self.options or None)
        elif self.backend is not None:
            torch.compiler.reset()
            self.recorder = BackendRecorder(self.backend, self.options, program)
            function = torch.compile(program.module, fullgraph=True, dynamic=False, backend=self.recorder)
        with torch.no_grad():
            results = function(*program.arguments.values())
        # A device reports the errors of asynchronous kernels during the copy, so the copy is part of the run.
        results = [result.detach().cpu() if isinstance(result, torch.Tensor) else result for result in results]
        return {name: to_array(result) for name, result in zip(program.outputs, results)}

    def explain(self, model: str) -> Json:
        return {"status": self.recorder.get_statuses() if self.recorder else {}}
