"""Measures the HTML report of a large graph: file size, load time in Chromium, and generation time."""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from playwright.sync_api import sync_playwright

from families import build_chain
from tool import add_tool_option

MAX_MEGABYTES = 5
MAX_LOAD_SECONDS = 2
# Resolves once a frame has been painted.
FIRST_PAINT_SCRIPT = (
    "new Promise(done => requestAnimationFrame(() => setTimeout(() => done(performance.now() / 1000))))"
)


def time_command(*command: str | Path) -> float:
    start_time = time.perf_counter()
    subprocess.run(command, stdout=subprocess.DEVNULL, check=False)
    return time.perf_counter() - start_time


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_tool_option(parser)
    parser.add_argument("--nodes", type=int, default=7000)
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temp_directory, sync_playwright() as playwright:
        reference_path, candidate_path, html_path, json_path = (
            Path(temp_directory, name) for name in ("a.onnx", "b.onnx", "r.html", "r.json")
        )
        onnx.save(build_chain(arguments.nodes, width=64), reference_path)
        onnx.save(build_chain(arguments.nodes, [arguments.nodes // 10], np.float16, width=64), candidate_path)
        output_option_sets: list[list[str | Path]] = [[], ["--json", json_path], ["--html", html_path]]
        for output_options in output_option_sets:
            run_times = [
                time_command(arguments.tool, "diff", reference_path, candidate_path, *output_options)
                for _ in range(arguments.runs)
            ]
            print(f"diff {output_options[0] if output_options else '':6}  {statistics.median(run_times):.2f} s")
        tensor_count = len(json.loads(json_path.read_text())["profile"])

        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        load_times, cpu_times = [], []
        for _ in range(arguments.runs):
            page = browser.new_page()
            session = page.context.new_cdp_session(page)
            session.send("Performance.enable", {"timeDomain": "threadTicks"})
            page.goto(html_path.as_uri())
            load_times.append(page.evaluate(FIRST_PAINT_SCRIPT))
            metrics = session.send("Performance.getMetrics")["metrics"]
            cpu_times += [metric["value"] for metric in metrics if metric["name"] == "ProcessTime"]
            is_rendered = f"{tensor_count:,} tensors" in page.inner_text("#tensors") and page.is_visible(
                "#error canvas"
            )
            page.close()
        megabytes = html_path.stat().st_size / 1e6
    print(f"{tensor_count:,} tensors: {megabytes:.2f} MB, painted in {min(load_times):.2f} to {max(load_times):.2f} s")
    print(f"CPU time of the page: {statistics.median(cpu_times):.2f} s")
    is_complete = is_rendered and tensor_count == arguments.nodes
    return 0 if is_complete and megabytes < MAX_MEGABYTES and max(load_times) < MAX_LOAD_SECONDS else 1


if __name__ == "__main__":
    sys.exit(main())
