# tegula_add_python_module(<name> <source>...)
#
# A nanobind module, whose sources may include <tegula/python.hpp>. docs/reference/python.md has the details.
function(tegula_add_python_module name)
  get_target_property(type tegula::tegula TYPE)
  if(NOT type STREQUAL SHARED_LIBRARY)
    message(FATAL_ERROR "tegula_add_python_module(${name}): this Tegula is static, but a module must share the Python "
                        "package's. Set CMAKE_PREFIX_PATH to what `python -m tegula prefix` prints")
  endif()
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE in_python
                  OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  find_package(nanobind CONFIG QUIET HINTS "${in_python}")
  if(NOT nanobind_FOUND)
    message(FATAL_ERROR "tegula_add_python_module(${name}) needs nanobind: ${Python_EXECUTABLE} -m pip install nanobind")
  endif()
  # Optimising for size would slow each call.
  nanobind_add_module(${name} STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS ${ARGN})
  target_link_libraries(${name} PRIVATE tegula::tegula)
  # For a module that is installed alone or in a package. Any other finds the library once `tegula` is imported.
  set_target_properties(${name} PROPERTIES INSTALL_RPATH "$ORIGIN/tegula/lib;$ORIGIN/../tegula/lib")
  # The newer kind of path would hide the interpreter's own. Conda's would then get the system's C++ library, which may
  # be too old for a PyTorch that is imported later.
  target_link_options(${name} PRIVATE LINKER:--disable-new-dtags)
endfunction()
