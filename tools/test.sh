#!/usr/bin/env bash
# Installs what is missing, builds build/dev, runs the tests and checks the formatting.
source "$(dirname "$0")/common.sh"

install_test_tools
build_preset dev "${python_options[@]}"
run_tests dev

print_step "Tests of the Python package and the C++ library"
.venv/bin/pytest -q tests/integration/api

print_step "ruff"
.venv/bin/ruff check
.venv/bin/ruff format --check

# Versions of clang-format format differently, so the check uses only version 14.
print_step "clang-format"
if apt-cache show clang-format-14 2>/dev/null | grep '^Version' >/dev/null; then install_packages clang-format-14; fi
if command -v clang-format-14 >/dev/null; then
  { list_cpp_files '*.cpp' && list_cpp_files '*.h'; } | xargs -0 clang-format-14 --dry-run --Werror
else
  echo "Skipped: this system has no clang-format-14."
fi
print_step "The tests passed"
