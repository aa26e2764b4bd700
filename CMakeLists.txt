cmake_minimum_required(VERSION 3.22)
project(tensorblame VERSION 0.1.0 LANGUAGES CXX)

option(TENSORBLAME_TESTS "Build the unit tests and the microbenchmarks" OFF)
option(TENSORBLAME_PYTHON "Build the Python package in the build folder; needs nanobind" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
# Fused multiply-adds only where a kernel asks for one, so that results do not depend on the compiler.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -ffp-contract=off -fno-math-errno
                    -fno-semantic-interposition)

include(cmake/Dependencies.cmake)
include(cmake/Embed.cmake)

# One library for each folder of src/, linked only to the layers below it.
function(add_layer name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/${name}/*.cpp)
  add_library(tensorblame_${name} STATIC ${sources} src/tensor/fail.h)
  set_target_properties(tensorblame_${name} PROPERTIES LINKER_LANGUAGE CXX)
  target_include_directories(tensorblame_${name} PUBLIC include src)
  target_link_libraries(tensorblame_${name} PUBLIC ${ARGN})
endfunction()

add_layer(tensor fmt::fmt)
add_layer(kernels tensorblame_tensor hwy::hwy TBB::tbb)
add_layer(graph tensorblame_kernels)
add_layer(formats tensorblame_graph PkgConfig::libzip PkgConfig::libdeflate absl::strings nlohmann_json::nlohmann_json
          Threads::Threads)
add_layer(runtime tensorblame_formats nlohmann_json::nlohmann_json Threads::Threads)
add_layer(analysis tensorblame_graph absl::strings)
add_layer(report tensorblame_analysis nlohmann_json::nlohmann_json)
add_layer(suite tensorblame_report tensorblame_runtime)
target_compile_definitions(tensorblame_suite PUBLIC TENSORBLAME_VERSION="${PROJECT_VERSION}")
target_include_directories(tensorblame_formats SYSTEM PUBLIC ${PROTOZERO_INCLUDE_DIR})
target_include_directories(tensorblame_formats SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
file(GLOB python_files CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} python/*.py)
embed_files(tensorblame_runtime ${python_files})
set(page_scripts parts.js plots.js along_graph.js inside_tensor.js graphs.js comparison.js ops.js suite.js main.js)
list(TRANSFORM page_scripts PREPEND src/report/page/)
embed_as(tensorblame_report page.js ${page_scripts})
embed_as(tensorblame_report page.css src/report/page/page.css)
embed_as(tensorblame_report chart.js src/report/page/chart_licence.js ${CHART_JS})

add_layer(cli tensorblame_suite CLI11::CLI11)
embed_files(tensorblame_cli demo/reference.onnx demo/candidate.onnx)
add_layer(api tensorblame_cli)

add_executable(tensorblame src/main.cpp)
target_link_libraries(tensorblame PRIVATE tensorblame_cli)
if(SKBUILD)
  install(TARGETS tensorblame DESTINATION ${SKBUILD_SCRIPTS_DIR})  # pip puts a wheel's scripts on PATH
else()
  install(TARGETS tensorblame)
  include(cmake/Library.cmake)
endif()
if(SKBUILD OR TENSORBLAME_PYTHON)
  include(cmake/Python.cmake)
endif()

if(TENSORBLAME_TESTS)
  enable_testing()

  # One executable for each folder of tests/unit/, named for the layer that it tests.
  file(GLOB test_folders CONFIGURE_DEPENDS LIST_DIRECTORIES true RELATIVE ${PROJECT_SOURCE_DIR}/tests/unit tests/unit/*)
  foreach(layer IN LISTS test_folders)
    file(GLOB sources CONFIGURE_DEPENDS tests/unit/${layer}/*.cpp)
    add_executable(${layer}_test ${sources})
    target_link_libraries(${layer}_test PRIVATE tensorblame_${layer} GTest::gtest_main GTest::gmock rapidcheck)
    add_test(NAME ${layer} COMMAND ${layer}_test)
    set_tests_properties(${layer} PROPERTIES ENVIRONMENT "RC_PARAMS=seed=1")
  endforeach()

  add_executable(tensorblame_microbench benchmarks/micro/kernels.cpp)
  target_link_libraries(tensorblame_microbench PRIVATE tensorblame_kernels benchmark::benchmark)
endif()
