"""The source archive, and installs from it on a machine that lacks a dependency."""

import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# Compiling takes several minutes, so a build that ends within this time has failed before it.
CONFIGURATION_TIMEOUT_SECONDS = 120


@pytest.fixture(scope="module")
def source_archive(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sdist")
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "--sdist", "-o", directory, ROOT], check=True)
    (archive_path,) = directory.iterdir()
    return archive_path


def test_source_archive_contains_every_tracked_file_and_no_build_output(source_archive):
    tracked_paths = subprocess.check_output(["git", "ls-files"], cwd=ROOT, text=True).splitlines()
    with tarfile.open(source_archive) as archive:
        archived_paths = {name.partition("/")[2] for name in archive.getnames()}
    assert "CMakeLists.txt" in tracked_paths
    assert {path for path in tracked_paths if (ROOT / path).exists()} - archived_paths == set()
    assert [path for path in archived_paths if path.startswith(("build/", "dist/", ".venv/"))] == []


@pytest.mark.parametrize(
    ("dependency", "package", "environment"),
    [
        ("TBB", "libtbb-dev", {"CMAKE_ARGS": "-DCMAKE_DISABLE_FIND_PACKAGE_TBB=ON"}),
        ("libzip", "libzip-dev", {"PKG_CONFIG_LIBDIR": "/nonexistent"}),
        ("Python", "python3-dev", {"CMAKE_ARGS": "-DCMAKE_DISABLE_FIND_PACKAGE_Python=ON"}),
        ("A C++ compiler", "g++", {"CXX": "/nonexistent/c++"}),
    ],
)
def test_missing_dependency_fails_with_install_command(source_archive, tmp_path, dependency, package, environment):
    process_result = subprocess.run(
        [sys.executable, "-m", "pip", "install", "--no-build-isolation", "--no-deps", "-t", tmp_path, source_archive],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=CONFIGURATION_TIMEOUT_SECONDS,
        check=False,
    )
    assert process_result.returncode != 0
    assert f"{dependency} was not found" in process_result.stderr
    (command,) = [line for line in process_result.stderr.splitlines() if "apt-get install" in line]
    assert package in command.split()
