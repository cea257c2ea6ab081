# tegula_add_bundle(<name> SOURCES <file>... TARGETS <sm_NN>... [DEVICES cuda|tileir...] [LIBRARIES <target>...]
#                   [FILE <path>] [EXCLUDE_FROM_ALL])
#
# Compiles the kernels that the sources' tegula_bundle function launches. Linking <name> embeds them in a program; with
# FILE, building <name> writes them there instead. docs/guides/bundles.md has the details.
function(tegula_add_bundle name)
  cmake_parse_arguments(PARSE_ARGV 1 bundle EXCLUDE_FROM_ALL FILE "SOURCES;TARGETS;DEVICES;LIBRARIES")
  if(NOT bundle_SOURCES OR NOT bundle_TARGETS OR bundle_UNPARSED_ARGUMENTS OR bundle_KEYWORDS_MISSING_VALUES)
    message(FATAL_ERROR "tegula_add_bundle(${name}): give SOURCES and TARGETS, and a value after each keyword")
  endif()
  if(NOT bundle_DEVICES)
    set(bundle_DEVICES cuda)
  endif()
  set(stand_ins "")
  foreach(device IN LISTS bundle_DEVICES)
    if(NOT device MATCHES "^(cuda|tileir)$")
      message(FATAL_ERROR "tegula_add_bundle(${name}): '${device}' has no bundles; use cuda or tileir")
    endif()
    foreach(target IN LISTS bundle_TARGETS)
      if(NOT target MATCHES "^sm_[0-9]+a?(:[0-9]+)?$")
        message(FATAL_ERROR "tegula_add_bundle(${name}): '${target}' is not a target; name one as in sm_90 or sm_90:114")
      endif()
      list(APPEND stand_ins ${device} ${target})
    endforeach()
  endforeach()

  set(stem "${CMAKE_CURRENT_BINARY_DIR}/${name}")
  file(CONFIGURE OUTPUT "${stem}-writer.cpp" CONTENT [[
#include <tegula/bundle.hpp>
int main(int argc, char** argv) { return tegula::detail::run_bundle_writer(argc, argv, tegula_bundle); }
]])
  add_executable(${name}-writer EXCLUDE_FROM_ALL "${stem}-writer.cpp" ${bundle_SOURCES})
  target_link_libraries(${name}-writer PRIVATE tegula::tegula ${bundle_LIBRARIES})

  if(DEFINED bundle_FILE)
    cmake_path(ABSOLUTE_PATH bundle_FILE BASE_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}" OUTPUT_VARIABLE output)
    set(form file)
    add_custom_target(${name} ALL DEPENDS "${output}")
  else()
    set(output "${stem}-embedded.cpp")
    set(form embed)
    # A linker would drop a static library's file, since nothing refers to it.
    add_library(${name} OBJECT "${output}")
    target_link_libraries(${name} PUBLIC tegula::tegula)
    set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  endif()
  set_target_properties(${name} PROPERTIES EXCLUDE_FROM_ALL ${bundle_EXCLUDE_FROM_ALL})
  cmake_path(GET output PARENT_PATH folder)
  add_custom_command(OUTPUT "${output}" COMMAND "${CMAKE_COMMAND}" -E make_directory "${folder}"
                     COMMAND ${name}-writer "${output}" ${form} ${stand_ins} DEPENDS ${name}-writer
                     COMMENT "Compiling the kernels of ${name}" VERBATIM)
endfunction()
