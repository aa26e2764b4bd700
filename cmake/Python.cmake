# tensorblame._native. Outside a wheel, the build directory gets a package that Python can import from it.
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_native STABLE_ABI NB_SUPPRESS_WARNINGS src/python/module.cpp)
target_link_libraries(_native PRIVATE tensorblame_api)
get_target_property(allowed_directories tensorblame_api ALLOWED_DIRECTORIES)
check_includes(_native ${PROJECT_SOURCE_DIR}/src/python/module.cpp "${allowed_directories}")
target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL)

if(SKBUILD)
  install(TARGETS _native DESTINATION tensorblame)
else()
  set(package ${PROJECT_BINARY_DIR}/python/tensorblame)
  set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
  file(MAKE_DIRECTORY ${package})
  file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/python/tensorblame python/tensorblame/*.py)
  foreach(module IN LISTS modules)
    file(CREATE_LINK ${PROJECT_SOURCE_DIR}/python/tensorblame/${module} ${package}/${module} SYMBOLIC)
  endforeach()
endif()
