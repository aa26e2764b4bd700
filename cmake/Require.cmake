# Unless the variable `found` is true, stops with the command that installs the packages in tools/${package_list}.
function(require_found found dependency package_list)
  if(${found})
    return()
  endif()
  file(STRINGS ${PROJECT_SOURCE_DIR}/tools/${package_list} packages)
  if(SKBUILD OR TENSORBLAME_PYTHON)
    list(APPEND packages python3-dev)
  endif()
  list(REMOVE_DUPLICATES packages)
  list(JOIN packages " " packages)
  message(FATAL_ERROR "${dependency} was not found. On Debian or Ubuntu, run:\n"
                      "  sudo apt-get update && sudo apt-get install ${packages}\n")
endfunction()

macro(require_package package_list name)
  find_package(${name} ${ARGN} QUIET)
  require_found(${name}_FOUND ${name} ${package_list})
endmacro()
