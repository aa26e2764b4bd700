"""The adapter server subprocess: `serve.py ADAPTER OPTIONS`. docs/runtimes.md specifies the protocol."""

from __future__ import annotations

import contextlib
import functools
import json
import math
import os
import resource
import runpy
import select
import shutil
import signal
import sys
import tempfile
from collections.abc import Container
from pathlib import Path
from typing import Any

import numpy as np

sys.path.insert(0, str(Path(__file__).parent))  # for the built-in adapters; required under PYTHONSAFEPATH
from adapter_support import AdapterError

REQUEST_FD, RESPONSE_FD = 3, 4
WORK_DIRECTORY = Path(__file__).parent
Message = dict[str, Any]
dependency_paths: set[str] = set()  # executables that the adapter started, and code loaded during its runs


def start_parent_watchdog() -> None:
    """Forks a process that kills this process group when `REQUEST_FD` is closed.

    A thread is not sufficient, because a runtime that hangs may hold the GIL.
    """
    if os.fork() != 0:
        return
    os.close(RESPONSE_FD)
    hangup_poller = select.poll()
    hangup_poller.register(REQUEST_FD, 0)
    hangup_poller.poll()
    shutil.rmtree(WORK_DIRECTORY, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)


def record_executables(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in ("subprocess.Popen", "os.system"):
        return
    command = arguments[:1] if event == "os.system" else [arguments[0], *arguments[1]]
    command_arguments = [os.fsdecode(argument) for argument in command]
    executable_paths = filter(None, map(shutil.which, command_arguments + " ".join(command_arguments).split()))
    dependency_paths.update(
        os.path.abspath(path) for path in executable_paths if not path.startswith(str(WORK_DIRECTORY))
    )
    # Persisted because a crash sends no response.
    (WORK_DIRECTORY / "programs").write_bytes(b"\n".join(map(os.fsencode, dependency_paths)))


def list_loaded_files(excluded_paths: Container[str] = ()) -> list[str]:
    """Returns the paths of this process's modules and native libraries, except `excluded_paths`."""
    module_paths = [vars(module).get("__file__") for module in list(sys.modules.values()) if type(module) is type(sys)]
    mappings = [line.split(maxsplit=5) for line in os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines()]
    library_paths = [fields[-1] for fields in mappings if "x" in fields[1]]
    return sorted(
        {path for path in module_paths + library_paths if path and path not in excluded_paths and os.path.isfile(path)}
    )


def get_storage_dtype(dtype_name: str) -> str:
    """Returns the NumPy dtype in which tensor files store `dtype_name`."""
    if dtype_name in ("int2", "uint2", "int4", "uint4"):
        return dtype_name[:-1] + "8"
    return "float32" if dtype_name.startswith(("bfloat16", "float8", "float4")) else dtype_name


def read_input(index: int, tensor_spec: Message, keep_storage_dtype: bool) -> np.ndarray:
    dtype_name, shape = tensor_spec["dtype"], tensor_spec["shape"]
    storage_dtype = get_storage_dtype(dtype_name)
    if math.prod(shape) == 0:  # an empty file cannot be memory-mapped
        array = np.empty(shape, storage_dtype)
    else:
        array = np.asarray(np.memmap(WORK_DIRECTORY / f"input-{index}", storage_dtype, "c")).reshape(shape)
    if storage_dtype == dtype_name or keep_storage_dtype:
        return array
    import ml_dtypes

    return array.astype(getattr(ml_dtypes, dtype_name))


def write_output(index: int, value: object) -> Message | None:
    if not isinstance(value, (np.ndarray, np.generic)) or value.dtype.hasobject or value.dtype.kind in "SU":
        return None
    dtype_name = value.dtype.name
    (WORK_DIRECTORY / f"output-{index}").write_bytes(np.ascontiguousarray(value, get_storage_dtype(dtype_name)).data)
    return {"dtype": dtype_name, "shape": value.shape}


def format_exception(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".strip().encode(errors="replace").decode()


def run_model(adapter: Any, request: Message) -> Message:
    keep_storage_dtype = getattr(adapter, "takes_float32", False)
    inputs = {
        tensor_spec["name"]: read_input(index, tensor_spec, keep_storage_dtype)
        for index, tensor_spec in enumerate(request["inputs"])
    }
    response: Message
    try:
        results = adapter.run(request["model"], inputs, request["outputs"])
    except ImportError:
        raise  # an installation error, not a runtime error
    except AdapterError as error:
        response = {"adapter_error": str(error).strip().encode(errors="replace").decode()}
    except Exception as error:
        response = {"refused": format_exception(error)}
    else:
        if not isinstance(results, dict) or not results.keys() >= set(request["outputs"]):
            raise TypeError("the adapter's run must return a dict with every name in `outputs`")
        response = {"outputs": [write_output(index, results[name]) for index, name in enumerate(request["outputs"])]}
    if request.get("explain") and hasattr(adapter, "explain"):
        # A model that fails during execution has still been compiled, so its placement may be available.
        with contextlib.suppress(Exception) if "outputs" not in response else contextlib.nullcontext():
            response["placement"] = dict(adapter.explain(request["model"]))
    return response | {kind: [str(line) for line in getattr(adapter, kind, [])] for kind in ("fallbacks", "notes")}


@functools.cache
def start_dependency_tracking() -> frozenset[str]:
    """Installs the audit hook, and returns the files that were loaded before the first run."""
    sys.addaudithook(record_executables)
    return frozenset(list_loaded_files())


def handle_request(request: Message, adapter: Any) -> Message:
    if "model" not in request:
        return {"files": list_loaded_files()}
    if not request.get("programs"):
        return run_model(adapter, request)
    excluded_paths = start_dependency_tracking()
    response = run_model(adapter, request)
    dependency_paths.update(
        path for path in list_loaded_files(excluded_paths) if not path.startswith(str(WORK_DIRECTORY))
    )
    return response | {"programs": sorted(dependency_paths)}


def send_message(message: Message) -> None:
    sys.stdout.flush()
    with open(RESPONSE_FD, "w", closefd=False) as response_stream:
        print(json.dumps(message), file=response_stream)


def configure_process() -> None:
    start_parent_watchdog()
    for descriptor in (REQUEST_FD, RESPONSE_FD):
        os.set_inheritable(descriptor, False)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # The runtime's temporary files are removed with this directory.
    tempfile.tempdir = os.environ["TMPDIR"] = str(WORK_DIRECTORY)


def main(adapter_path: str, options_json: str) -> None:
    configure_process()
    try:
        script_globals = runpy.run_path(adapter_path)
        if "Adapter" not in script_globals:
            raise TypeError("the script must define a class named Adapter")
        adapter = script_globals["Adapter"](**json.loads(options_json))
        description = str(getattr(adapter, "description", Path(adapter_path).name))
        precision_options = {str(key): str(option) for key, option in getattr(adapter, "precision_options", {}).items()}
        send_message({"description": description, "precision_options": precision_options})
        with open(REQUEST_FD, "rb") as request_stream:
            for line in request_stream:
                send_message(handle_request(json.loads(line), adapter))
    except Exception as error:
        send_message({"error": format_exception(error)})


if __name__ == "__main__":
    main(*sys.argv[1:])
