# Makes a wheel self-contained. Include it after the rules that install, and so strip, the executable and the module:
# stripping can corrupt a file that patchelf has changed.
find_program(PATCHELF_PROGRAM patchelf)
if(NOT PATCHELF_PROGRAM)
  message(FATAL_ERROR "patchelf was not found. Without build isolation, first run:\n  pip install 'patchelf>=0.19'\n")
endif()

cmake_path(SET tools_directory NORMALIZE ${CMAKE_CURRENT_LIST_DIR}/../tools)
install(
  CODE "execute_process(
          COMMAND [[${Python_EXECUTABLE}]] -B [[${tools_directory}/bundle_libraries.py]]
                  --patchelf [[${PATCHELF_PROGRAM}]] --scripts [[${SKBUILD_SCRIPTS_DIR}]] --data [[${SKBUILD_DATA_DIR}]]
                  --platlib [[${SKBUILD_PLATLIB_DIR}]] --metadata [[${SKBUILD_METADATA_DIR}]]
          COMMAND_ERROR_IS_FATAL ANY)")
