"""Copies the shared libraries of a staged wheel's binaries into that wheel. cmake/Wheel.cmake runs it.

The executable and the module each get their own copies. The installer chooses where site-packages is, so no relative
path leads from one to the other in every installation scheme.
"""

import argparse
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path

from collect_licences import collect_licences

RUNTIME_LIBRARY_PATTERN = re.compile(r"(ld-linux[\w-]*|lib(c|dl|m|mvec|pthread|rt|gcc_s|stdc\+\+))\.so")
# Not under lib/, which `pip install --target` discards.
EXECUTABLE_LIBRARY_DIRECTORY = "libexec/tensorblame"
MODULE_LIBRARY_DIRECTORY = "tensorblame.libs"


def run_command(*command: str | Path) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def find_libraries(binary: Path) -> dict[str, Path]:
    """Returns the path of each library that `binary` loads, by soname, except the C and C++ runtimes."""
    libraries = {}
    for soname, path in re.findall(r"^\s*(\S+) => (.+?)(?: \(0x\w+\))?$", run_command("ldd", binary), re.MULTILINE):
        if path == "not found":
            raise SystemExit(f"{binary.name} needs {soname}, which was not found; add its directory to LD_LIBRARY_PATH")
        if not RUNTIME_LIBRARY_PATTERN.match(Path(soname).name):
            libraries[soname] = Path(path).resolve()
    return libraries


def make_private_soname(soname: str) -> str:
    """A process loads one library for each soname, so the original could select another package's version."""
    return soname.replace(".so", "-tensorblame.so", 1)


def bundle_libraries(patchelf: Path, binary: Path, libraries: dict[str, Path], directory: Path, rpath: str) -> None:
    """Copies `libraries` to `directory`, and makes `binary` load the copies from `rpath`."""
    directory.mkdir(parents=True)
    replacements = [word for soname in libraries for word in ("--replace-needed", soname, make_private_soname(soname))]
    rpaths = {binary: rpath}
    for soname, path in libraries.items():
        copy = shutil.copy(path, directory / make_private_soname(soname))
        run_command(patchelf, "--set-soname", make_private_soname(soname), copy)
        rpaths[Path(copy)] = "$ORIGIN"
    for path, search_path in rpaths.items():
        run_command(patchelf, *replacements, path)
        run_command(patchelf, "--set-rpath", search_path, path)


def list_strong_symbols(library: Path) -> list[str]:
    symbol_table = run_command("nm", "--dynamic", "--defined-only", "--portability", library)
    return re.findall(r"^([^@\s]+)\S* [BDRTi] ", symbol_table, re.MULTILINE)


def prefix_symbols(patchelf: Path, module: Path, libraries: Iterable[Path]) -> None:
    """Renames the symbols of `libraries`, so that a version loaded with RTLD_GLOBAL cannot replace them."""
    symbols = {library: list_strong_symbols(library) for library in libraries}
    with tempfile.NamedTemporaryFile("w") as name_map:
        name_map.writelines(f"{symbol} tensorblame_{symbol}\n" for symbol in sorted(set().union(*symbols.values())))
        name_map.flush()
        for path in [module, *symbols]:
            run_command(patchelf, "--rename-dynamic-symbols", name_map.name, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--patchelf", type=Path, required=True)
    for directory in ("scripts", "data", "platlib", "metadata"):
        parser.add_argument(f"--{directory}", type=Path, required=True, help=f"the wheel's {directory} directory")
    options = parser.parse_args()

    executable = options.scripts / "tensorblame"
    executable_libraries = find_libraries(executable)
    # The second entry is the path inside the wheel file, where auditwheel resolves it.
    rpath = f"$ORIGIN/../{EXECUTABLE_LIBRARY_DIRECTORY}:$ORIGIN/../data/{EXECUTABLE_LIBRARY_DIRECTORY}"
    bundle_libraries(
        options.patchelf, executable, executable_libraries, options.data / EXECUTABLE_LIBRARY_DIRECTORY, rpath
    )

    (module,) = options.platlib.glob("tensorblame/_native.*.so")
    module_libraries = find_libraries(module)
    directory = options.platlib / MODULE_LIBRARY_DIRECTORY
    bundle_libraries(options.patchelf, module, module_libraries, directory, f"$ORIGIN/../{MODULE_LIBRARY_DIRECTORY}")
    prefix_symbols(options.patchelf, module, directory.iterdir())

    collect_licences((executable_libraries | module_libraries).values(), options.metadata / "licenses/third_party")


if __name__ == "__main__":
    main()
