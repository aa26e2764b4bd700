"""The recorder subprocess: `serve_recorder.py MODULE`. src/runtime/recorder_process.h specifies the protocol."""

from __future__ import annotations

import gc
import importlib
import json
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent))  # required under PYTHONSAFEPATH
from adapter_support import AdapterError
from serve import REQUEST_FD, WORK_DIRECTORY, configure_process, format_exception, send_message


def main(module_name: str) -> None:
    configure_process()
    try:
        gc.disable()  # imports create many objects and little garbage
        options = json.loads((WORK_DIRECTORY / "options.json").read_bytes())
        recorder = importlib.import_module(module_name).Recorder(**options)
        gc.freeze()
        gc.enable()
        with open(REQUEST_FD, "rb") as request_stream:
            for line in request_stream:
                send_message(recorder.handle_request(json.loads(line)))
    except AdapterError as error:
        send_message({"error": str(error).encode(errors="replace").decode()})
    except Exception as error:
        send_message({"error": format_exception(error), "is_import_error": isinstance(error, ImportError)})


if __name__ == "__main__":
    main(*sys.argv[1:])
