#!/usr/bin/env bash
# Installs IREE, OpenVINO and Dask in build/runtimes and llama.cpp in build/llama, and runs the tests that need them. Run tools/test.sh first.
source "$(dirname "$0")/common.sh"

install_environment build/runtimes tools/runtime-requirements.txt
if [[ ! -x build/llama/bin/llama-cli ]] && command -v micromamba >/dev/null; then
  print_step "Installing llama.cpp in build/llama"
  micromamba create --quiet --yes --prefix "$PWD/build/llama" --channel conda-forge 'llama.cpp=9222=cpu*'
fi
export PATH="$PATH:$PWD/build/llama/bin" # without micromamba, put a shared build's llama-cli on PATH
print_step "Tests of llama.cpp, IREE, OpenVINO and Dask"
.venv/bin/pytest -q -n "$(nproc)" tests/runtimes
