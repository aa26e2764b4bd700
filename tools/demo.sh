#!/usr/bin/env bash
# Installs what is missing, builds build/release/tensorblame and runs its demo.
source "$(dirname "$0")/common.sh"

install_packages $(<tools/apt-packages.txt)
build_preset release
print_step "build/release/tensorblame demo"
build/release/tensorblame demo
