#!/usr/bin/env bash
# Installs Chromium, and opens HTML reports in it. Run tools/test.sh first.
source "$(dirname "$0")/common.sh"

install_packages chromium fonts-liberation
install_environment build/browser tools/browser-requirements.txt
print_step "Tests of the HTML reports"
build/browser/bin/pytest -q tests/browser
