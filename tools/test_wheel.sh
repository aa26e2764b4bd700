#!/usr/bin/env bash
# Tests the source archive, and a wheel of build/dev in each installation scheme. Run tools/test.sh first.
source "$(dirname "$0")/common.sh"

activate_wheel_environment
print_step "Tests of the wheel and the source archive"
pytest -q tests/wheel
