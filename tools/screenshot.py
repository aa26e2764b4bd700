"""Generates docs/report.png, the README's screenshot. Requires the packages that tools/test_browser.sh installs."""

import argparse
import shutil
import subprocess
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

REPOSITORY_ROOT = Path(__file__).parents[1]
VIEWPORT_WIDTH = 1100


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tool", type=Path, default=REPOSITORY_ROOT / "build/dev/tensorblame", help="the executable")
    executable = parser.parse_args().tool.resolve()
    with tempfile.TemporaryDirectory() as temp_directory, sync_playwright() as playwright:
        report_path = Path(temp_directory) / "report.html"
        command = [executable, "diff", "reference.onnx", "candidate.onnx", "--html", report_path]
        subprocess.run(command, cwd=REPOSITORY_ROOT / "demo", check=False)
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_viewport_size({"width": VIEWPORT_WIDTH, "height": 800})
        page.goto(report_path.as_uri())
        clip_height = page.locator("#error").evaluate("section => section.getBoundingClientRect().bottom") + 16
        page.screenshot(
            path=REPOSITORY_ROOT / "docs/report.png",
            full_page=True,
            clip={"x": 0, "y": 0, "width": VIEWPORT_WIDTH, "height": clip_height},
        )


if __name__ == "__main__":
    main()
