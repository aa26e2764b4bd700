#!/usr/bin/env bash
# Runs the examples of README.md and docs/ in a new virtual environment. They download five small pretrained models.
# Run tools/test.sh, tools/test_runtimes.sh and tools/test_torch.sh first. Arguments go to pytest.
#
# pip makes the wheel from pyproject.toml and python/, with the two binaries of build/dev in place of a second compile.
# TENSORBLAME_WHEEL names a wheel to install instead. TENSORBLAME_ENV names an environment to use as it is, which needs
# tensorblame, IREE, OpenVINO and tools/torch-requirements.txt.
source "$(dirname "$0")/common.sh"

get_site_packages() { "$1/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))'; }

install_packages espeak-ng
# The hub's client overflows on a timeout of over 24 days, whenever it has to wait for a connection.
if ((${HF_HUB_ETAG_TIMEOUT:-0} > 1000000)); then export HF_HUB_ETAG_TIMEOUT=1000000; fi
environment=${TENSORBLAME_ENV:-}
if [[ -z $environment ]]; then
  environment=$(mktemp -d)
  trap 'rm -rf "$environment"' EXIT
  print_step "Installing tensorblame in $environment"
  build/torch/bin/python -m venv --without-pip "$environment"
  # It borrows the other packages, which would take minutes to install again.
  { get_site_packages build/torch && get_site_packages build/runtimes; } >"$(get_site_packages "$environment")/borrowed.pth"
  "$environment/bin/python" -m pip install --quiet --disable-pip-version-check \
    --config-settings cmake.source-dir=tests/docs/prebuilt "${TENSORBLAME_WHEEL:-.}[onnxruntime]"
fi
print_step "The examples of the manual"
"$environment/bin/python" -m pytest -q -n "$(nproc)" --dist worksteal tests/docs "$@"
