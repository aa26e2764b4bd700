"""The wheel is self-contained. TENSORBLAME_WHEEL names the wheel to test; by default pip makes one of build/dev."""

import os
import re
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
RUNTIME_LIBRARIES = {"libc.so.6", "libm.so.6", "libmvec.so.1", "libgcc_s.so.1", "libstdc++.so.6"}
PIP_OPTIONS = ["--quiet", "--disable-pip-version-check", "--no-deps"]
# It has pip and NumPy, which the interpreters of the tested installations borrow.
TOOLS_SITE_PACKAGES = sysconfig.get_path("purelib")
DIFF_SCRIPT = f"""
import tensorblame
print(tensorblame.diff("{ROOT}/demo/reference.onnx", "{ROOT}/demo/candidate.onnx").verdict)
"""


@pytest.fixture(scope="module")
def wheel_path(tmp_path_factory):
    if "TENSORBLAME_WHEEL" in os.environ:
        return Path(os.environ["TENSORBLAME_WHEEL"])
    directory = tmp_path_factory.mktemp("wheel")
    options = ["--no-build-isolation", "--config-settings", "cmake.source-dir=tests/docs/prebuilt", "-w", directory]
    subprocess.run([sys.executable, "-m", "pip", "wheel", *PIP_OPTIONS, *options, ROOT], check=True)
    (path,) = directory.iterdir()
    return path


def install_wheel(wheel_path, scheme, root):
    """Installs the wheel under `root`, and returns the paths of the executable and the module."""
    environment = os.environ | {"PYTHONPATH": TOOLS_SITE_PACKAGES, "PYTHONUSERBASE": str(root)}
    if scheme == "venv":
        venv.create(root, symlinks=True)
    python, *options = {
        "venv": [root / "bin/python"],
        "user": [sys._base_executable, "--user"],  # pip rejects this option in a virtual environment
        "prefix": [sys.executable, "--prefix", root],
        "target": [sys.executable, "--target", root],
    }[scheme]
    subprocess.run(
        [python, "-m", "pip", "install", *PIP_OPTIONS, "--ignore-installed", "--no-compile", *options, wheel_path],
        env=environment | {"PIP_BREAK_SYSTEM_PACKAGES": "1"},  # Debian's Python needs it even for --user
        check=True,
    )
    (module,) = {path.resolve() for path in root.rglob("_native.*.so")}
    return root / "bin/tensorblame", module


def list_loaded_libraries(binary):
    return dict(re.findall(r"^\s*(lib\S+) => (\S+)", subprocess.check_output(["ldd", binary], text=True), re.MULTILINE))


def run_python(script, module, **environment):
    search_path = os.pathsep.join([str(module.parents[1]), TOOLS_SITE_PACKAGES])
    return subprocess.run(
        [sys.executable, "-c", script],
        env=os.environ | {"PYTHONPATH": search_path} | environment,
        capture_output=True,
        text=True,
        check=True,
    )


@pytest.mark.parametrize("scheme", ["venv", "user", "prefix", "target"])
def test_installed_binaries_need_only_runtimes_and_bundled_libraries(wheel_path, tmp_path, scheme):
    executable, module = install_wheel(wheel_path, scheme, tmp_path)
    assert executable.read_bytes().startswith(b"\x7fELF")
    for binary in (executable, module):
        libraries = {
            name: path for name, path in list_loaded_libraries(binary).items() if name not in RUNTIME_LIBRARIES
        }
        assert "libtbb-tensorblame.so.12" in libraries
        for name, path in libraries.items():
            assert "-tensorblame.so" in name
            assert Path(path).resolve().is_relative_to(tmp_path), name
    assert 'Softmax "node_softmax"' in subprocess.check_output([executable, "demo"], text=True)
    assert run_python(DIFF_SCRIPT, module).stdout == "defect\n"


def test_module_ignores_another_global_copy_of_its_libraries(wheel_path, tmp_path):
    _, module = install_wheel(wheel_path, "target", tmp_path)
    script = f"import ctypes; ctypes.CDLL('libtbb.so.12', ctypes.RTLD_GLOBAL)\n{DIFF_SCRIPT}"
    process_result = run_python(script, module, LD_DEBUG="bindings")
    assert process_result.stdout == "defect\n"
    bindings = re.findall(r"binding file (\S+) \[\d+\] to (\S+)", process_result.stderr)
    providers = {Path(provider).name for consumer, provider in bindings if consumer.startswith(str(tmp_path))}
    assert "libtbb-tensorblame.so.12" in providers
    assert "libtbb.so.12" not in providers


def test_wheel_contains_licences_of_linked_and_embedded_code(wheel_path):
    with zipfile.ZipFile(wheel_path) as wheel:
        licences = {Path(name).name: wheel.read(name) for name in wheel.namelist() if "/licenses/third_party/" in name}
    assert "MISSING.txt" not in licences, licences["MISSING.txt"].decode()
    direct_libraries = ["abseil", "fmtlib", "highway", "libdeflate", "libzip", "mimalloc", "onetbb"]
    indirect_libraries = ["bzip2", "zlib"]
    headers = ["cli11", "flatbuffers", "nanobind", "nlohmann", "protozero", "robin_map", "xxhash"]
    embedded_files = ["chart.js", "llama.cpp", "onnxruntime", "pytorch"]
    for project in direct_libraries + indirect_libraries + headers + embedded_files:
        assert any(project in name and b"copyright" in text.lower() for name, text in licences.items()), project
    assert b"TERMS AND CONDITIONS" in licences["Apache-2.0"]


@pytest.mark.skipif("TENSORBLAME_WHEEL" not in os.environ, reason="build/dev does not use the stable ABI")
def test_wheel_uses_stable_abi_from_python_3_12(wheel_path):
    expects_stable_abi = sys.version_info >= (3, 12)
    assert ("-cp312-abi3-" in wheel_path.name) == expects_stable_abi
    with zipfile.ZipFile(wheel_path) as wheel:
        assert ("tensorblame/_native.abi3.so" in wheel.namelist()) == expects_stable_abi
