# Stands in for the project's own CMakeLists.txt, so that pip can make a wheel of build/dev without compiling.
cmake_minimum_required(VERSION 3.22)
project(tensorblame LANGUAGES NONE)

set(built ${PROJECT_SOURCE_DIR}/../../../build/dev)
file(GLOB module ${built}/python/tensorblame/_native.*.so)
install(PROGRAMS ${built}/tensorblame DESTINATION ${SKBUILD_SCRIPTS_DIR})
install(PROGRAMS ${module} DESTINATION tensorblame)
include(${PROJECT_SOURCE_DIR}/../../../cmake/Wheel.cmake)
