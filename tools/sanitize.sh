#!/usr/bin/env bash
# Runs the given tests under AddressSanitizer and UndefinedBehaviorSanitizer, or the default subset and then the fuzzers.
source "$(dirname "$0")/common.sh"

install_test_tools clang libclang-rt-dev llvm
# By default a sanitizer exits with 1, which a test would take for a verdict.
export ASAN_OPTIONS=exitcode=99:allocator_may_return_null=1
export UBSAN_OPTIONS=exitcode=99:print_stacktrace=1
build_preset sanitize
if (($# > 0)); then
  run_tests sanitize "$@"
  exit
fi

# All of tests/integration would take a quarter of an hour. These cover the readers and tensor matching, and each command once.
# The files that they leave are the fuzzers' seeds.
run_tests sanitize --basetemp build/sanitize/test-files \
  tests/integration/formats/test_{onnx_reader,coreml_reader,tflite_reader,pt2_reader,numpy_files,tensor_formats}.py \
  tests/integration/diff/test_{accept,diff_faults,diff_compression,diff_coreml}.py \
  tests/integration/fix/test_rewrite.py \
  tests/integration/formats/test_gguf_reader.py \
  tests/integration/formats/test_recordings.py::test_{recording_runs_on_its_own_inputs,corrupt_recording_is_rejected} \
  tests/integration/report/test_output_formats.py::test_report_renders_identical_output_from_json \
  tests/integration/ops/test_ops.py::test_{table_result_is_independent_of_text_formatting,unrunnable_row_reports_reason} \
  tests/integration/suite/test_suite_sources.py::test_{manifest_supports_pairs_and_options,log_lines_are_grouped_by_model_family}
tools/fuzz.sh 2
