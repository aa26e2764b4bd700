#!/usr/bin/env bash
# Cross-compiles build/aarch64, and runs the unit tests and the demo under qemu-user. Needs Debian.
source "$(dirname "$0")/common.sh"

sysroot=$PWD/build/aarch64-sysroot

# unpack_arm64_packages PACKAGE...
# Uses its own apt state, so the host's architectures and installed packages do not change.
unpack_arm64_packages() {
  [[ -f $sysroot/packages.txt && $(<"$sysroot/packages.txt") == "$*" ]] && return
  print_step "Unpacking Debian's arm64 packages in $sysroot"
  local state=$sysroot/apt archive
  rm -rf "$sysroot"
  mkdir -p "$state"/{lists,archives}/partial
  touch "$state/status"
  local apt_get=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o "Dir::State=$state"
    -o "Dir::State::status=$state/status" -o "Dir::Cache=$state")
  "${apt_get[@]}" update
  "${apt_get[@]}" install --download-only -y --no-install-recommends "$@"
  for archive in "$state"/archives/*.deb; do dpkg-deb --extract "$archive" "$sysroot"; done
  rm -r "$state"
  echo "$*" >"$sysroot/packages.txt"
}

install_packages cmake ninja-build pkg-config g++-aarch64-linux-gnu qemu-user
unpack_arm64_packages $(grep -h -e '^lib' -e '^nlohmann' tools/apt-packages.txt tools/apt-test-packages.txt)
build_preset aarch64
run_unit_tests aarch64

# The kernel tests run once for each supported instruction set, so they would also pass without NEON.
neon_test_count=$(grep -c -i '^\[ *OK \] .*/neon' build/aarch64/Testing/Temporary/LastTest.log || true)
print_step "$neon_test_count tests ran the NEON kernels"
((neon_test_count > 0))
