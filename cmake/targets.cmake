# Settings shared by the project's own targets.

function(tegula_set_warnings target)
  # Containers are indexed with int throughout, since IR sizes are limited far below its range.
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wno-sign-conversion
                         $<$<BOOL:${TEGULA_WARNINGS_AS_ERRORS}>:-Werror>)
endfunction()

# For a target that includes headers from src/.
function(tegula_use_internals target)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_include_directories(${target} SYSTEM PRIVATE ${TEGULA_FMT_INCLUDE_DIR})
endfunction()

# Both are compiled into the library from their headers, so that its users need neither.
find_path(TEGULA_FMT_INCLUDE_DIR fmt/format.h)
find_path(TEGULA_XXHASH_INCLUDE_DIR xxhash.h)
if(NOT TEGULA_FMT_INCLUDE_DIR OR NOT TEGULA_XXHASH_INCLUDE_DIR)
  message(FATAL_ERROR "Tegula needs the headers of fmt and xxHash: apt-get install libfmt-dev libxxhash-dev")
endif()
