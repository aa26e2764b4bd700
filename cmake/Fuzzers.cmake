# Only the layers that parse report their coverage, so the kernels keep their speed and one build serves the tests too.
set(coverage -fsanitize=fuzzer-no-link -fsanitize-coverage-allowlist=${PROJECT_SOURCE_DIR}/cmake/coverage_allowlist.txt)
foreach(layer io formats onnx aten coreml tflite ggml serialization report suite driver)
  target_compile_options(tensorblame_${layer} PRIVATE ${coverage})
  # clang rejects a precompiled header that was built with other sanitizer options.
  set_target_properties(tensorblame_${layer} PROPERTIES DISABLE_PRECOMPILE_HEADERS ON)
endforeach()
set_source_files_properties(src/kernels/einsum.cpp PROPERTIES COMPILE_OPTIONS "${coverage}" SKIP_UNITY_BUILD_INCLUSION ON)

add_library(fuzz_harness OBJECT tests/fuzz/harness.cpp tests/fuzz/mutations.cpp)
target_link_libraries(fuzz_harness PUBLIC tensorblame_driver)
target_compile_options(fuzz_harness PUBLIC ${TENSORBLAME_COLD_OPTIMISATION})

file(GLOB fuzzer_sources CONFIGURE_DEPENDS tests/fuzz/*_fuzzer.cpp)
foreach(source IN LISTS fuzzer_sources)
  cmake_path(GET source STEM fuzzer)
  add_executable(${fuzzer} ${source})
  target_link_libraries(${fuzzer} PRIVATE fuzz_harness)
  target_link_options(${fuzzer} PRIVATE -fsanitize=fuzzer)
endforeach()
