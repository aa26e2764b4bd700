# One executable for each directory of tests/unit/, which has the name of the layer that it tests.
file(GLOB layers CONFIGURE_DEPENDS LIST_DIRECTORIES true RELATIVE ${PROJECT_SOURCE_DIR}/tests/unit tests/unit/*)
foreach(layer IN LISTS layers)
  file(GLOB sources CONFIGURE_DEPENDS tests/unit/${layer}/*.cpp)
  add_executable(${layer}_test ${sources})
  target_link_libraries(${layer}_test PRIVATE tensorblame_${layer} GTest::gtest_main GTest::gmock rapidcheck)
  target_compile_options(${layer}_test PRIVATE -O0)
  enable_unity_build(${layer}_test)
  add_test(NAME ${layer} COMMAND ${layer}_test)
  set_tests_properties(${layer} PROPERTIES ENVIRONMENT "RC_PARAMS=seed=1")
endforeach()

# The integration tests cannot start a cross-compiled executable, but ctest runs it through the emulator.
if(CMAKE_CROSSCOMPILING)
  add_test(NAME demo COMMAND tensorblame demo)
  set_tests_properties(demo PROPERTIES PASS_REGULAR_EXPRESSION "defect .*1\\. graph +Softmax \"node_softmax\"")
endif()

add_executable(tensorblame_microbench benchmarks/micro/kernels.cpp)
target_link_libraries(tensorblame_microbench PRIVATE tensorblame_kernels benchmark::benchmark)
set_target_properties(tensorblame_microbench tensorblame_api PROPERTIES EXCLUDE_FROM_ALL ${TENSORBLAME_SANITIZE})
