# libtensorblame.so, for find_package(tensorblame). It holds every layer and shows only the public API, so its users need
# none of our dependencies' headers.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

add_library(tensorblame_library SHARED $<TARGET_OBJECTS:tensorblame_api>)
set_target_properties(
  tensorblame_library PROPERTIES OUTPUT_NAME tensorblame EXPORT_NAME tensorblame VERSION ${PROJECT_VERSION}
                                 SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
target_link_libraries(tensorblame_library PRIVATE tensorblame_driver)
target_link_options(tensorblame_library PRIVATE LINKER:--exclude-libs,ALL)
target_compile_features(tensorblame_library INTERFACE cxx_std_20)
target_include_directories(tensorblame_library INTERFACE $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)

set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/tensorblame)
write_basic_package_version_file(tensorblameConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(TARGETS tensorblame_library EXPORT tensorblame)
install(DIRECTORY include/tensorblame TYPE INCLUDE)
install(EXPORT tensorblame NAMESPACE tensorblame:: FILE tensorblameConfig.cmake DESTINATION ${package_directory})
install(FILES ${PROJECT_BINARY_DIR}/tensorblameConfigVersion.cmake DESTINATION ${package_directory})
