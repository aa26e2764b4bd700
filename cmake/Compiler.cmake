if(NOT DEFINED CMAKE_CXX_COMPILER)
  include(CheckLanguage)
  check_language(CXX)
  set(detected_compiler ${CMAKE_CXX_COMPILER})
  unset(CMAKE_CXX_COMPILER CACHE)  # this value omits any arguments in $CXX, so enable_language must detect it again
  unset(CMAKE_CXX_COMPILER)
  require_found(detected_compiler "A C++ compiler" apt-packages.txt)
endif()
enable_language(CXX)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 12)
  message(FATAL_ERROR "${CMAKE_CXX_COMPILER} is g++ ${CMAKE_CXX_COMPILER_VERSION}; set CXX to g++ 12 or later")
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

# These follow the flags of the build type, and so override its -O level.
if(CMAKE_BUILD_TYPE STREQUAL Release)
  set(TENSORBLAME_HOT_OPTIMISATION -O3 CACHE STRING "Flags for the numeric kernels")
  set(TENSORBLAME_WARM_OPTIMISATION -O2 CACHE STRING "Flags for code that runs for each node of each run")
  set(TENSORBLAME_DEFAULT_OPTIMISATION -O1 CACHE STRING "Flags for other code whose cost grows with the graph")
  set(TENSORBLAME_COLD_OPTIMISATION -Og CACHE STRING "Flags for code that runs once for each command")
endif()

# Fused multiply-adds only where a kernel asks for one, so that results do not depend on the compiler.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -ffp-contract=off -fno-math-errno
                    -fno-semantic-interposition)
# g++ reports the payload of an empty std::optional as uninitialised whenever the optional is moved.
add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
if(TENSORBLAME_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS
                      -fsanitize-ignorelist=${PROJECT_SOURCE_DIR}/cmake/ubsan_ignorelist.txt)
  # Instrumenting the SIMD kernels is slow, and every instruction set has the same source.
  if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
    add_compile_options(-march=native -DHWY_COMPILE_ONLY_STATIC)
  endif()
  # Recent kernels may load a position-independent program where the AddressSanitizer of clang 14 keeps its heap.
  add_link_options(-fsanitize=address,undefined -no-pie)
endif()

find_program(CCACHE_PROGRAM ccache)
if(CCACHE_PROGRAM AND NOT DEFINED CMAKE_CXX_COMPILER_LAUNCHER)
  # ccache needs these settings to cache a compilation that uses a precompiled header.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_SLOPPINESS=pch_defines,time_macros ${CCACHE_PROGRAM})
  add_compile_options($<$<CXX_COMPILER_ID:GNU>:-fpch-preprocess>
                      "$<$<CXX_COMPILER_ID:Clang>:SHELL:-Xclang -fno-pch-timestamp>")
endif()

# By default g++ collects its garbage from a heap of 128 MiB on, which a unity translation unit passes early.
add_compile_options("$<$<CXX_COMPILER_ID:GNU>:--param=ggc-min-heapsize=524288>")
