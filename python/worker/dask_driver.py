"""Submits the jobs of `tensorblame suite` to Dask: `dask_driver.py ADDRESS EXECUTABLE`.

The first request lists the jobs. The response to each request is the result of the next completed job. Jobs and results
are opaque lines that only tensorblame parses.
"""

from __future__ import annotations

import contextlib
import json
import os
import select
import shutil
import subprocess
import sys
import threading
import uuid
from typing import Any

REQUEST_FD, RESPONSE_FD = 3, 4
CONNECT_TIMEOUT_SECONDS = 30


def get_local_workers(run_id: str) -> dict[int, subprocess.Popen[bytes]]:
    """Returns this Dask worker's `tensorblame suite-worker` processes by thread ID. They keep the runtime loaded."""
    import distributed

    workers_by_run: dict[str, dict[int, subprocess.Popen[bytes]]] = vars(distributed.get_worker()).setdefault(
        "tensorblame", {}
    )
    for other_run_id, processes in list(workers_by_run.items()):
        if other_run_id != run_id and all(process.poll() is not None for process in list(processes.values())):
            workers_by_run.pop(other_run_id, None)
    return workers_by_run.setdefault(run_id, {})


def run_job(job: str, executable: str, run_id: str) -> str:
    import distributed

    program = executable if os.access(executable, os.X_OK) else shutil.which("tensorblame")
    if program is None:
        raise FileNotFoundError(f"neither {executable} nor tensorblame is on the Dask worker's PATH")
    processes, thread_id = get_local_workers(run_id), threading.get_ident()
    for _ in range(2):  # retry once: an idle worker process exits on a timeout
        if thread_id not in processes:
            command = [program, "suite-worker", "--jobs", str(distributed.get_worker().state.nthreads)]
            processes[thread_id] = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        process = processes[thread_id]
        assert process.stdin and process.stdout
        with contextlib.suppress(BrokenPipeError):
            process.stdin.write(job.encode() + b"\n")
            process.stdin.flush()
        if line := process.stdout.readline():
            return line.decode()
        processes.pop(thread_id).wait()
    raise RuntimeError(f"{program} exited on a Dask worker with status {process.returncode}")


def stop_workers(run_id: str, dask_worker: Any) -> None:
    for process in vars(dask_worker).get("tensorblame", {}).pop(run_id, {}).values():
        process.terminate()
        process.wait()


def send_message(**message: object) -> None:
    with open(RESPONSE_FD, "w", closefd=False) as response_stream:
        print(json.dumps(message), file=response_stream)


def dispatch_jobs(address: str, executable: str) -> None:
    import distributed

    run_id = uuid.uuid4().hex
    with (
        distributed.Client(address, timeout=CONNECT_TIMEOUT_SECONDS) as client,
        open(REQUEST_FD, "rb") as request_stream,
    ):
        send_message(workers=len(client.nthreads()))
        jobs = json.loads(request_stream.readline())
        futures = client.map(run_job, jobs, executable=executable, run_id=run_id, pure=False)
        job_indices = {future.key: index for index, future in enumerate(futures)}
        completed_futures = distributed.as_completed(futures)
        del futures  # lets the cluster release each result after it is received
        for future in completed_futures:
            try:
                send_message(job=job_indices[future.key], result=future.result())
            except distributed.KilledWorker:
                send_message(job=job_indices[future.key], result=None)
            except Exception as error:
                send_message(job=job_indices[future.key], job_error=f"{type(error).__name__}: {error}")
            request_stream.readline()
        client.run(stop_workers, run_id, on_error="ignore")


def exit_on_parent_hangup() -> None:
    """Exits when `REQUEST_FD` is closed. The scheduler then cancels the pending jobs."""
    hangup_poller = select.poll()
    hangup_poller.register(os.dup(REQUEST_FD), 0)
    hangup_poller.poll()
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=exit_on_parent_hangup, daemon=True).start()
    try:
        dispatch_jobs(*sys.argv[1:])
        send_message()
    except Exception as error:
        send_message(error=f"{type(error).__name__}: {error}")
