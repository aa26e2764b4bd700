"""Collects the licences of everything that a wheel links or embeds, for bundle_libraries.py."""

import importlib.metadata
import re
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path

ROOT = Path(__file__).parents[1]
# Lists what has no licence file in the wheel. tools/build_wheel.sh rejects a wheel that contains it.
MISSING_LIST_NAME = "MISSING.txt"


def query_dpkg(*arguments: str) -> list[str]:
    """Returns the output lines of dpkg-query, which has none for an unknown package or file."""
    if shutil.which("dpkg-query") is None:
        return []
    return subprocess.run(["dpkg-query", *arguments], capture_output=True, text=True, check=False).stdout.splitlines()


def find_owning_packages(libraries: Iterable[Path]) -> list[str]:
    """Returns the Debian package of each library, or its file name if no package owns it."""
    # dpkg may record a file of /usr/lib under /lib.
    paths = {str(library).removeprefix("/usr"): library for library in libraries}
    packages = {}
    for line in query_dpkg("--search", *paths, *map(str, paths.values())):
        package, _, path = line.partition(": ")
        packages[path.removeprefix("/usr")] = package.partition(":")[0]
    return [packages.get(path, library.name) for path, library in paths.items()]


def copy_debian_licence(package: str, output_directory: Path) -> bool:
    """Copies the copyright file of `package` and the licence texts that it cites. Returns whether it has one."""
    copyright_path = Path("/usr/share/doc", package, "copyright")
    names = query_dpkg("--show", "--showformat=${source:Package}-${source:Upstream-Version}\n", package)
    if not names or not copyright_path.is_file():
        return False
    shutil.copyfile(copyright_path, output_directory / f"{names[0]}.txt")
    copyright_text = copyright_path.read_text(errors="replace")
    for path in map(Path, re.findall(r"/usr/share/common-licenses/[\w.-]*\w", copyright_text)):
        if path.is_file():
            (output_directory / "common-licenses").mkdir(exist_ok=True)
            shutil.copyfile(path, output_directory / "common-licenses" / path.name)
    return True


def copy_nanobind_licences(output_directory: Path) -> None:
    """nanobind includes robin_map, whose licence is the first comment of its header."""
    nanobind = importlib.metadata.distribution("nanobind")
    files = {file.name: file for file in nanobind.files or []}
    (output_directory / f"nanobind-{nanobind.version}.txt").write_bytes(files["LICENSE"].read_binary())
    (output_directory / "robin_map.txt").write_bytes(b"".join(files["robin_map.h"].read_binary().partition(b"*/")[:2]))


def collect_licences(libraries: Iterable[Path], output_directory: Path) -> None:
    """Writes the licences of the shared `libraries`, and of the headers and data that the binaries were built from."""
    shutil.copytree(ROOT / "licences", output_directory)
    copy_nanobind_licences(output_directory)
    build_packages = re.findall(r"^(?:lib|nlohmann).+", (ROOT / "tools/apt-packages.txt").read_text(), re.MULTILINE)
    packages = sorted({*build_packages, *find_owning_packages(libraries)})
    if missing := [package for package in packages if not copy_debian_licence(package, output_directory)]:
        (output_directory / MISSING_LIST_NAME).write_text(
            "Do not distribute this wheel: the build found no licence for\n" + "\n".join(missing) + "\n"
        )
