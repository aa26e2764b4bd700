# Shared by the scripts in this directory, which source it.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

python_options=(-DTENSORBLAME_PYTHON=ON "-DPython_EXECUTABLE=$PWD/.venv/bin/python")

print_step() { printf '\n== %s (at %d s)\n' "$1" "$SECONDS" >&2; }

run_as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# Needs root only when a package is missing. Without apt it does nothing, and CMake names what it cannot find.
install_packages() {
  command -v apt-get >/dev/null || return 0
  local package missing=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status} ' "$package" 2>/dev/null) == installed* ]] || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  print_step "Installing ${missing[*]}"
  run_as_root apt-get update -qq
  run_as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${missing[@]}"
}

# install_environment DIRECTORY REQUIREMENTS
install_environment() {
  cmp -s "$2" "$1/requirements.txt" && return
  print_step "Installing $2 in $1"
  python3 -m venv "$1"
  "$1/bin/pip" install --quiet --disable-pip-version-check -r "$2"
  cp "$2" "$1/requirements.txt"
}

# Puts the packaging tools first on PATH. Each version of python3 has its own environment, since it builds its own wheel.
activate_wheel_environment() {
  local environment
  environment=$PWD/build/wheel-$(python3 -c 'import sysconfig; print(sysconfig.get_python_version())')
  install_environment "$environment" tools/wheel-requirements.txt
  PATH=$environment/bin:$PATH
}

install_test_tools() {
  install_packages $(cat tools/apt-packages.txt tools/apt-test-packages.txt) "$@"
  install_environment .venv tools/requirements.txt
}

# build_preset PRESET [OPTION...]
build_preset() {
  print_step "Building build/$1"
  cmake --preset "$@" --log-level=WARNING >/dev/null
  cmake --build --preset "$1" --parallel "$(nproc)"
}

# run_unit_tests PRESET
run_unit_tests() {
  print_step "Unit tests of build/$1"
  ctest --test-dir "build/$1" --parallel "$(nproc)" --output-on-failure --no-tests=error
}

# run_tests PRESET [TEST...]
# Omits tests/integration/api, which needs the Python module and the shared library of build/dev.
run_tests() {
  run_unit_tests "$1"
  print_step "Command-line tests of build/$1"
  TENSORBLAME="$PWD/build/$1/tensorblame" .venv/bin/pytest -q -n "$(nproc)" --ignore tests/integration/api "${@:2}"
}

# list_cpp_files PATTERN: prints the matching paths, each terminated by a zero byte
list_cpp_files() { find include src tests benchmarks -name "$1" -print0; }
