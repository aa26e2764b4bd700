#!/usr/bin/env bash
# fuzz.sh [SECONDS [FUZZER...]]: replays tests/fuzz/found, then runs each fuzzer for that long. Run tools/sanitize.sh
# first: it builds them, and the files that its tests leave are their seeds.
source "$(dirname "$0")/common.sh"

seconds=${1:-600}
fuzzers=("${@:2}")
((${#fuzzers[@]} > 0)) || fuzzers=(onnx coreml tflite ggml pytorch tensors text)
build_preset sanitize
work_directory=$PWD/build/fuzz
rm -rf "$work_directory/seeds" "$work_directory/temporary"
mkdir -p "$work_directory/temporary"
python3 tests/fuzz/seeds.py build/sanitize/test-files "$work_directory/seeds" "$((10 * seconds))"

run_fuzzer() {
  mkdir -p "$work_directory/corpus/$1"
  local log=$work_directory/$1.log
  if TMPDIR=$work_directory/temporary UBSAN_OPTIONS=print_stacktrace=1 "build/sanitize/$1_fuzzer" -max_total_time="$seconds" \
    -max_len=16384 -timeout=20 -rss_limit_mb=1024 -print_final_stats=1 -artifact_prefix="$work_directory/$1-" \
    "$work_directory/corpus/$1" "$work_directory/seeds/$1" tests/fuzz/found 2>"$log"; then
    echo "$1: $(sed -n 's/^stat::number_of_executed_units: *//p' "$log") inputs, and nothing found"
  else
    tail -n 100 "$log"
    return 1
  fi
}

print_step "Fuzzing for $seconds s each"
export -f run_fuzzer
export seconds work_directory
printf '%s\n' "${fuzzers[@]}" | xargs -n 1 -P "$(nproc)" bash -c 'run_fuzzer "$0"'
