"""Imports an adapter once, and forks a serve.py process for each connection: `fork_server.py ADAPTER`.

A client sends the arguments of serve.py and three pipe descriptors. It receives the child's process ID, and its wait
status after it exits. Closing the connection kills the child.
"""

from __future__ import annotations

import contextlib
import gc
import importlib
import os
import runpy
import select
import signal
import socket
import struct
import sys
import traceback
from pathlib import Path
from typing import NoReturn

sys.path.insert(0, str(Path(__file__).parent))  # required under PYTHONSAFEPATH
import serve

MAX_REQUEST_BYTES = 1 << 16
# Importing ml_dtypes takes almost a second, and few models need it. The first child that imports it creates this file;
# the server then imports it, so that later children inherit the module.
ML_DTYPES_MARKER_PATH = serve.WORK_DIRECTORY / "ml_dtypes.needed"


def record_ml_dtypes_import(event: str, arguments: tuple[object, ...]) -> None:
    if event == "import" and arguments[0] == "ml_dtypes":
        ML_DTYPES_MARKER_PATH.touch()


def run_child_process(request: bytes, pipe_fds: list[int]) -> NoReturn:
    try:
        os.setpgid(0, 0)
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        request_fd, response_fd, output_fd = pipe_fds
        for pipe_fd, descriptor in (
            (output_fd, 1),
            (output_fd, 2),
            (request_fd, serve.REQUEST_FD),
            (response_fd, serve.RESPONSE_FD),
        ):
            os.dup2(pipe_fd, descriptor)
        for pipe_fd in pipe_fds:
            os.close(pipe_fd)
        server_path, *arguments = map(os.fsdecode, request.split(b"\0"))
        serve.WORK_DIRECTORY = Path(server_path).parent
        sys.addaudithook(record_ml_dtypes_import)
        serve.main(*arguments)
    except SystemExit as exit_request:
        os._exit(exit_request.code if isinstance(exit_request.code, int) else 1)
    except BaseException:
        traceback.print_exc()
    os._exit(1)


def send_integer(connection: socket.socket, value: int) -> None:
    with contextlib.suppress(OSError):  # the client may have disconnected
        connection.send(struct.pack("i", value))


def has_exited(pid: int) -> bool:
    """Does not reap the child, so that `pid` cannot be reused before its process group is killed."""
    return os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None


def terminate_child(connection: socket.socket, pid: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(pid, signal.SIGKILL)
    os.kill(pid, signal.SIGKILL)  # the child may have changed its process group
    send_integer(connection, os.waitpid(pid, 0)[1])
    connection.close()


def create_listener() -> socket.socket:
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    directory_fd = os.open(serve.WORK_DIRECTORY, os.O_PATH)
    listener.bind(f"/proc/self/fd/{directory_fd}/socket")  # the absolute path may exceed the AF_UNIX address limit
    os.close(directory_fd)
    listener.listen()
    return listener


def fork_on_request(listener: socket.socket) -> NoReturn:
    wakeup_reader, wakeup_writer = socket.socketpair()
    wakeup_writer.setblocking(False)
    signal.set_wakeup_fd(wakeup_writer.fileno())
    signal.signal(signal.SIGCHLD, lambda *_: None)
    child_pids: dict[socket.socket, int] = {}
    while True:
        readable_sockets, _, _ = select.select([listener, wakeup_reader, *child_pids], [], [])
        if wakeup_reader in readable_sockets:
            wakeup_reader.recv(MAX_REQUEST_BYTES)
        for connection in [
            child_socket
            for child_socket, pid in child_pids.items()
            if child_socket in readable_sockets or has_exited(pid)
        ]:
            terminate_child(connection, child_pids.pop(connection))
        if listener not in readable_sockets:
            continue
        connection, _ = listener.accept()
        request, pipe_fds, _, _ = socket.recv_fds(connection, MAX_REQUEST_BYTES, 3)
        if not request:
            connection.close()
            continue
        with contextlib.suppress(FileNotFoundError, ImportError):
            ML_DTYPES_MARKER_PATH.unlink()
            importlib.import_module("ml_dtypes")
        pid = os.fork()
        if pid == 0:
            for server_socket in (listener, wakeup_reader, wakeup_writer, connection, *child_pids):
                server_socket.close()
            run_child_process(request, pipe_fds)
        for pipe_fd in pipe_fds:
            os.close(pipe_fd)
        child_pids[connection] = pid
        send_integer(connection, pid)


def main(adapter_path: str) -> None:
    serve.start_parent_watchdog()
    with contextlib.suppress(Exception):  # each child raises the same exception and reports it
        runpy.run_path(adapter_path)
    gc.freeze()  # garbage collection in a child would trigger copy-on-write for every page
    listener = create_listener()
    serve.send_message({})
    fork_on_request(listener)


if __name__ == "__main__":
    main(*sys.argv[1:])
