# Stops with the command that installs the packages listed in tools/${package_list}.
function(require found library package_list)
  if(NOT ${found})
    file(STRINGS ${PROJECT_SOURCE_DIR}/tools/${package_list} packages)
    list(JOIN packages " " packages)
    message(FATAL_ERROR "${library} was not found. On Debian 12 or Ubuntu 24.04 and later, run:\n"
                        "  sudo apt-get install ${packages}\n")
  endif()
endfunction()

macro(require_package package_list name)
  find_package(${name} ${ARGN} QUIET)
  require(${name}_FOUND ${name} ${package_list})
endmacro()

require_package(apt-packages.txt CLI11 2.1)
require_package(apt-packages.txt fmt 9)
require_package(apt-packages.txt hwy 1.0)
require_package(apt-packages.txt nlohmann_json 3.9)
require_package(apt-packages.txt PkgConfig)
require_package(apt-packages.txt TBB)
require_package(apt-packages.txt Threads)
# Debian's CMake package for libzip fails unless its command-line tools are installed too.
pkg_check_modules(libzip QUIET IMPORTED_TARGET libzip)
require(libzip_FOUND libzip apt-packages.txt)
find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp)
require(PROTOZERO_INCLUDE_DIR protozero apt-packages.txt)

if(TENSORBLAME_TESTS)
  require_package(apt-test-packages.txt benchmark)
  require_package(apt-test-packages.txt GTest)
  require_package(apt-test-packages.txt rapidcheck)
endif()
