# Settings shared by the project's own targets.

function(tegula_set_warnings target)
  # Containers are indexed with int throughout, since IR sizes are limited far below its range.
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wno-sign-conversion
                         $<$<BOOL:${TEGULA_WARNINGS_AS_ERRORS}>:-Werror>)
endfunction()

# Only where it is needed: CMake reserves room for the path with empty entries, which mean the current folder.
function(tegula_find_library_when_installed target)
  if(BUILD_SHARED_LIBS)
    set_target_properties(${target} PROPERTIES INSTALL_RPATH "$ORIGIN/../${CMAKE_INSTALL_LIBDIR}")
  endif()
endfunction()

# With TEGULA_UNITY_BUILD, each part's sources are compiled as one, so their private names must differ. A part is a
# folder with its subfolders, such as src/runtime or src/backends/cpu. Those of src/gpu stay apart, to rebuild quickly.
function(tegula_unite_folders target)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source NORMALIZE OUTPUT_VARIABLE path)
    cmake_path(GET path PARENT_PATH folder)
    cmake_path(IS_PREFIX PROJECT_BINARY_DIR ${folder} is_generated)
    if(NOT is_generated)
      cmake_path(RELATIVE_PATH folder BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
      string(REGEX MATCH "^(src/(backends/vulkan/|backends/|gpu/)?[^/]+|tests/[^/]+|python/native/?[^/]*|[^/]+)" part ${folder})
      string(MAKE_C_IDENTIFIER ${part} group)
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

# For a target that includes dlpack_v1.hpp.
function(tegula_use_dlpack target)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/cmake/compat)
  target_include_directories(${target} SYSTEM PRIVATE ${TEGULA_DLPACK_INCLUDE_DIR})
endfunction()

# For a target that includes vulkan_recent.hpp or spirv_recent.hpp.
function(tegula_use_vulkan target)
  if(TEGULA_HAS_VULKAN)
    target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/cmake/compat)
    target_include_directories(${target} SYSTEM PRIVATE ${TEGULA_VULKAN_INCLUDE_DIR} ${TEGULA_SPIRV_INCLUDE_DIR})
  endif()
endfunction()

# Finds a library's headers, or else fetches them. None of its own build is run.
function(tegula_find_headers variable header repository commit folder)
  find_path(${variable} ${header})
  if(NOT ${variable})
    message(STATUS "Fetching ${repository}, since ${header} was not found. To build offline, install it first: "
                   "apt-get install libfmt-dev libxxhash-dev libdlpack-dev")
    include(FetchContent)
    string(MAKE_C_IDENTIFIER tegula_${header} name)
    FetchContent_Declare(${name} GIT_REPOSITORY ${repository} GIT_TAG ${commit} SOURCE_SUBDIR no-build)
    FetchContent_MakeAvailable(${name})
    set(${variable} ${${name}_SOURCE_DIR}/${folder} PARENT_SCOPE)
  endif()
endfunction()

# These are header-only here, so the library's users need none of them. The commits are 9.1.0, 0.8.1 and 1.1.
tegula_find_headers(TEGULA_FMT_INCLUDE_DIR fmt/format.h https://github.com/fmtlib/fmt.git
                    a33701196adfad74917046096bf5a2aa0ab0bb50 include)
tegula_find_headers(TEGULA_XXHASH_INCLUDE_DIR xxhash.h https://github.com/Cyan4973/xxHash.git
                    35b0373c697b5f160d3db26b1cbb45a0d5ba788c .)
tegula_find_headers(TEGULA_DLPACK_INCLUDE_DIR dlpack/dlpack.h https://github.com/dmlc/dlpack.git
                    3ea601bb413074c49a77c4ce3218bc08f8c4703c include)

# The loader is opened at run time, so the vulkan device needs only headers, of Vulkan 1.3 or later.
set(TEGULA_HAS_VULKAN OFF)
if(TEGULA_VULKAN)
  find_path(TEGULA_VULKAN_INCLUDE_DIR vulkan/vulkan_core.h HINTS ENV VULKAN_SDK PATH_SUFFIXES include)
  find_path(TEGULA_SPIRV_INCLUDE_DIR spirv/unified1/spirv.hpp HINTS ENV VULKAN_SDK PATH_SUFFIXES include)
  if(TEGULA_VULKAN_INCLUDE_DIR AND TEGULA_SPIRV_INCLUDE_DIR)
    file(STRINGS ${TEGULA_VULKAN_INCLUDE_DIR}/vulkan/vulkan_core.h vulkan_1_3 REGEX "^#define VK_VERSION_1_3 ")
  endif()
  if(vulkan_1_3)
    set(TEGULA_HAS_VULKAN ON)
  else()
    message(STATUS "Building without the vulkan device, which needs the headers of Vulkan 1.3 and SPIR-V: "
                   "apt-get install libvulkan-dev spirv-headers")
  endif()
endif()
