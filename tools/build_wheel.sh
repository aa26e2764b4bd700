#!/usr/bin/env bash
# Writes the source archive and a manylinux wheel to dist/. The wheel is compiled from that archive, for the python3 on
# PATH. From Python 3.12 on it uses the stable ABI.
source "$(dirname "$0")/common.sh"

install_packages $(<tools/apt-packages.txt) python3-dev python3-venv
activate_wheel_environment
staging_directory=$(mktemp -d)
trap 'rm -rf "$staging_directory"' EXIT

print_step "Building the source archive, and a wheel from it"
python -m build --no-isolation --outdir "$staging_directory"

platform_tag=$(auditwheel show --json "$staging_directory"/*.whl |
  python -c 'import json, sys; print(json.load(sys.stdin)["overall_tag"])')
if [[ $platform_tag != manylinux* ]]; then
  auditwheel show "$staging_directory"/*.whl
  echo "The wheel satisfies no manylinux policy: its tag is $platform_tag." >&2
  exit 1
fi
wheel_name=$(wheel tags --remove --platform-tag "$platform_tag" "$staging_directory"/*.whl)

print_step "Testing $wheel_name"
TENSORBLAME_WHEEL=$staging_directory/$wheel_name pytest -q tests/wheel
mkdir -p dist
mv --verbose "$staging_directory"/* dist
