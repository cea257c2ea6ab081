# Settings shared by the project's own targets.

function(tegula_set_warnings target)
  # Containers are indexed with int throughout, since IR sizes are limited far below its range.
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wno-sign-conversion
                         $<$<BOOL:${TEGULA_WARNINGS_AS_ERRORS}>:-Werror>)
endfunction()

# With TEGULA_UNITY_BUILD, each folder's sources are compiled as one, so their private names must differ.
function(tegula_unite_folders target)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source NORMALIZE OUTPUT_VARIABLE path)
    cmake_path(GET path PARENT_PATH folder)
    cmake_path(IS_PREFIX PROJECT_BINARY_DIR ${folder} is_generated)
    if(NOT is_generated)
      cmake_path(RELATIVE_PATH folder BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
      string(MAKE_C_IDENTIFIER ${folder} group)
      set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
    endif()
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${TEGULA_UNITY_BUILD} UNITY_BUILD_MODE GROUP)
endfunction()

# For a target that includes headers from src/.
function(tegula_use_internals target)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_include_directories(${target} SYSTEM PRIVATE ${TEGULA_FMT_INCLUDE_DIR})
  tegula_unite_folders(${target})
endfunction()

# Both are compiled into the library from their headers, so that its users need neither.
find_path(TEGULA_FMT_INCLUDE_DIR fmt/format.h)
find_path(TEGULA_XXHASH_INCLUDE_DIR xxhash.h)
if(NOT TEGULA_FMT_INCLUDE_DIR OR NOT TEGULA_XXHASH_INCLUDE_DIR)
  message(FATAL_ERROR "Tegula needs the headers of fmt and xxHash: apt-get install libfmt-dev libxxhash-dev")
endif()
