#!/usr/bin/env bash
# Installs PyTorch in build/torch, and runs the tests that need it. Run tools/test.sh first.
source "$(dirname "$0")/common.sh"

if ! cmp -s tools/torch-requirements.txt build/torch/requirements.txt; then
  print_step "Installing PyTorch in build/torch"
  # PyPI's build brings gigabytes of CUDA with it, and conda-forge's does not.
  if command -v micromamba >/dev/null; then
    micromamba create --quiet --yes --prefix "$PWD/build/torch" --channel conda-forge pip \
      "python=$(.venv/bin/python -c 'import sysconfig; print(sysconfig.get_python_version())')" \
      "pytorch-cpu=$(sed -n 's/^torch==//p' tools/torch-requirements.txt)"
  else
    python3 -m venv build/torch
  fi
  build/torch/bin/pip install --quiet --disable-pip-version-check -r tools/torch-requirements.txt
  cp tools/torch-requirements.txt build/torch/requirements.txt
fi
print_step "Tests with PyTorch"
build/torch/bin/python -m pytest -q -n "$(nproc)" tests/torch
