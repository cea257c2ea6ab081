# The CUDA prelude is compiled by NVRTC, so it goes into the library as text.
set(prelude "#include \"backends/cuda/printer/prelude.hpp\"\nnamespace tegula::detail::cuda::prelude {\n")
file(GLOB prelude_files CONFIGURE_DEPENDS backends/cuda/prelude/*.cuh)
foreach(path IN LISTS prelude_files)
  cmake_path(GET path STEM name)
  file(READ ${path} contents)
  string(APPEND prelude "const std::string_view ${name} = R\"prelude(${contents})prelude\";\n")
endforeach()
string(APPEND prelude "}\n")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${prelude_files})
file(CONFIGURE OUTPUT prelude.cpp CONTENT "@prelude@" @ONLY)

# The CPU's is compiled with each kernel, likewise.
set(prelude "#include \"backends/cpu/codegen/prelude.hpp\"\nnamespace tegula::detail::cpu::prelude {\n")
file(GLOB prelude_files CONFIGURE_DEPENDS backends/cpu/prelude/*.hpp)
foreach(path IN LISTS prelude_files)
  cmake_path(GET path STEM name)
  file(READ ${path} contents)
  string(REPLACE "#pragma once\n" "" contents "${contents}")
  string(APPEND prelude "const std::string_view ${name} = R\"prelude(${contents})prelude\";\n")
endforeach()
string(APPEND prelude "}\n")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${prelude_files})
file(CONFIGURE OUTPUT cpu_prelude.cpp CONTENT "@prelude@" @ONLY)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS support/*.cpp ir/*.cpp trace/*.cpp passes/*.cpp gpu/*.cpp runtime/*.cpp backends/*.cpp
     devices/*.cpp tuning/*.cpp command/*.cpp)
if(TEGULA_HAS_VULKAN)
  list(FILTER sources EXCLUDE REGEX "/src/backends/vulkan/absent/[^/]+$")
else()
  list(FILTER sources EXCLUDE REGEX "/src/backends/vulkan/(driver|spirv)/[^/]+$")
endif()
add_library(tegula ${sources} ${CMAKE_CURRENT_BINARY_DIR}/prelude.cpp ${CMAKE_CURRENT_BINARY_DIR}/cpu_prelude.cpp)
add_library(tegula::tegula ALIAS tegula)

find_package(Threads REQUIRED)
target_compile_features(tegula PUBLIC cxx_std_20)
target_include_directories(tegula PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                         $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_include_directories(tegula SYSTEM PRIVATE ${TEGULA_XXHASH_INCLUDE_DIR})
# Ranges for profilers need NVTX's header, which comes with the CUDA toolkit.
find_path(TEGULA_NVTX_INCLUDE_DIR nvtx3/nvToolsExt.h HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda
          PATH_SUFFIXES include)
if(TEGULA_NVTX_INCLUDE_DIR)
  target_include_directories(tegula SYSTEM PRIVATE ${TEGULA_NVTX_INCLUDE_DIR})
endif()
target_link_libraries(tegula PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
# The interpreter defines each operation's rounding, so the host compiler must not fuse any.
target_compile_options(tegula PRIVATE -ffp-contract=off)
# Position-independent code would otherwise inline none of its own functions, which a launch has no time for.
target_compile_options(tegula PRIVATE -fno-semantic-interposition)
# g++ 13 sees an overrun that is not there in fmt 9's own code, which this one file compiles.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  set_source_files_properties(support/text.cpp PROPERTIES COMPILE_OPTIONS "-Wno-array-bounds;-Wno-stringop-overflow")
endif()
set_source_files_properties(command/command.cpp PROPERTIES COMPILE_DEFINITIONS TEGULA_VERSION="${PROJECT_VERSION}")
# A checkout's own programs use the NVRTC that scripts/setup fetches. A library for others does not.
if(PROJECT_IS_TOP_LEVEL AND (TEGULA_BUILD_TESTS OR TEGULA_BUILD_TOOLS OR TEGULA_BUILD_LLM))
  set_source_files_properties(backends/cuda/find_nvrtc.cpp PROPERTIES COMPILE_DEFINITIONS
                              TEGULA_FETCHED_PACKAGES="${PROJECT_SOURCE_DIR}/build/nvrtc")
endif()
set_target_properties(tegula PROPERTIES POSITION_INDEPENDENT_CODE ON VERSION ${PROJECT_VERSION})
tegula_use_internals(tegula)
tegula_use_dlpack(tegula)
tegula_use_vulkan(tegula)
tegula_set_warnings(tegula)
