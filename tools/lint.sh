#!/usr/bin/env bash
# lint.sh [PATTERN]: runs mypy, then clang-tidy on the translation units whose paths match PATTERN, by default all.
# Run tools/test.sh first.
source "$(dirname "$0")/common.sh"

# Earlier versions of clang-tidy also analyse the system headers, which takes most of their time.
install_packages clang-22 clang-tidy-22
print_step "mypy"
.venv/bin/mypy

print_step "clang-tidy"
# clang-tidy reads only the precompiled headers of its own compiler.
cmake --preset dev -B build/lint -DCMAKE_CXX_COMPILER=clang++-22 -DCMAKE_CXX_COMPILER_LAUNCHER= "${python_options[@]}" \
  --log-level=WARNING >/dev/null
cmake --build build/lint --target tensorblame_precompiled_Og >/dev/null
run_clang_tidy() {
  { grep -e "$pattern" || true; } | xargs -r -d '\n' -P "$(nproc)" -I FILE clang-tidy-22 --quiet FILE "$@" 2>&1 |
    sed '/^[0-9]* warnings\? generated\.$/d'
}
pattern=${1:-}
sed -n 's/^ *"file": "\(.*\)",\?$/\1/p' build/lint/compile_commands.json | grep -v -e /site-packages/ -e '/cmake_pch\.' |
  run_clang_tidy -p build/lint
# The fuzzers are not part of that build.
ls "$PWD"/tests/fuzz/*.cpp | run_clang_tidy -- -std=c++20 -Iinclude -Isrc
