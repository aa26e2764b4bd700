# Each directory of src/ is one static library: a layer. A layer may include only the headers of the layers that it
# depends on, and those must be declared before it, so no cycle can build.

add_custom_target(tensorblame_layers)  # holds the property ALL_LAYERS

# Layers with equal `flags` share one precompiled header, which holds only headers that most layers include. g++ 12 can
# crash on a header that was precompiled at another optimisation level.
function(use_precompiled_header target flags)
  string(MAKE_C_IDENTIFIER "tensorblame_precompiled${flags}" header_target)
  if(NOT TARGET ${header_target})
    file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/precompiled.cpp CONTENT "")
    add_library(${header_target} OBJECT ${PROJECT_BINARY_DIR}/precompiled.cpp)
    target_link_libraries(${header_target} PRIVATE fmt::fmt)
    target_compile_options(${header_target} PRIVATE ${flags})
    target_precompile_headers(
      ${header_target} PRIVATE <algorithm> <array> <chrono> <cmath> <filesystem> <functional> <map> <memory> <numeric>
      <optional> <set> <span> <stop_token> <string> <unordered_map> <variant> <vector> <fmt/format.h>)
  endif()
  target_precompile_headers(${target} REUSE_FROM ${header_target})
endfunction()

# Compiles the sources of each directory of `target` as one translation unit, so that the templates that they share are
# instantiated once. File-local names must therefore be unique within a directory.
function(enable_unity_build target)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH directory)
    cmake_path(GET directory FILENAME group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
endfunction()

# Fails the build if one of `files` includes a header from outside `allowed_directories`.
function(check_includes target files allowed_directories)
  set(script ${PROJECT_SOURCE_DIR}/cmake/CheckIncludes.cmake)
  set(stamp ${PROJECT_BINARY_DIR}/${target}_includes.stamp)
  add_custom_command(
    OUTPUT ${stamp}
    COMMAND ${CMAKE_COMMAND} "-DFILES=${files}" "-DALLOWED=${allowed_directories}"
            "-DLAYERS=$<TARGET_PROPERTY:tensorblame_layers,ALL_LAYERS>" -P ${script}
    COMMAND ${CMAKE_COMMAND} -E touch ${stamp}
    DEPENDS ${files} ${script}
    COMMENT "Checking the includes of ${target}"
    VERBATIM)
  add_custom_target(${target}_includes ALL DEPENDS ${stamp})
endfunction()

# add_layer(DIRECTORY [NON_RECURSIVE] [OPTIMISATION HOT|WARM|COLD] [DEPENDS directory...] [LIBRARIES library...])
#
# Defines the target tensorblame_NAME, where NAME is the last component of DIRECTORY. With NON_RECURSIVE, the
# subdirectories are not part of the layer.
function(add_layer directory)
  cmake_parse_arguments(PARSE_ARGV 1 layer NON_RECURSIVE OPTIMISATION "DEPENDS;LIBRARIES")
  if(NOT layer_OPTIMISATION)
    set(layer_OPTIMISATION DEFAULT)
  endif()
  cmake_path(GET directory FILENAME name)
  set(target tensorblame_${name})
  set(glob GLOB_RECURSE)
  if(layer_NON_RECURSIVE)
    set(glob GLOB)
  endif()
  file(${glob} files CONFIGURE_DEPENDS src/${directory}/*.cpp src/${directory}/*.h)
  add_library(${target} STATIC ${files})
  target_include_directories(${target} PUBLIC include src)
  target_compile_options(${target} PRIVATE ${TENSORBLAME_${layer_OPTIMISATION}_OPTIMISATION})
  target_link_libraries(${target} PUBLIC ${layer_LIBRARIES})
  enable_unity_build(${target})
  if(NOT layer_OPTIMISATION STREQUAL HOT)
    use_precompiled_header(${target} "${TENSORBLAME_${layer_OPTIMISATION}_OPTIMISATION}")
  endif()

  set(allowed_directories ${directory})
  foreach(dependency IN LISTS layer_DEPENDS)
    cmake_path(GET dependency FILENAME dependency_name)
    if(NOT TARGET tensorblame_${dependency_name} OR dependency STREQUAL cli)
      message(FATAL_ERROR "src/${directory} cannot depend on src/${dependency}, which is cli or is not declared before it")
    endif()
    target_link_libraries(${target} PUBLIC tensorblame_${dependency_name})
    get_target_property(inherited_directories tensorblame_${dependency_name} ALLOWED_DIRECTORIES)
    list(APPEND allowed_directories ${inherited_directories})
  endforeach()
  list(REMOVE_DUPLICATES allowed_directories)
  set_target_properties(${target} PROPERTIES ALLOWED_DIRECTORIES "${allowed_directories}")
  set_property(TARGET tensorblame_layers APPEND PROPERTY ALL_LAYERS ${directory})
  check_includes(${target} "${files}" "${allowed_directories}")
endfunction()

# Compiles `source` on its own, with the flags of the numeric kernels.
function(optimise_source source)
  set_source_files_properties(${source} PROPERTIES COMPILE_OPTIONS "${TENSORBLAME_HOT_OPTIMISATION}"
                                                   SKIP_UNITY_BUILD_INCLUSION ON SKIP_PRECOMPILE_HEADERS ON)
endfunction()
