find_package(GTest REQUIRED)
include(GoogleTest)

# Tests keep out of the user's own cache of compiled kernels.
set(test_environment TEGULA_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache)

add_subdirectory(fakes)
add_subdirectory(layers)
add_subdirectory(simulator)
add_subdirectory(threads)
add_subdirectory(operations)
add_subdirectory(compile_fail)
add_subdirectory(manual)
add_subdirectory(package)
add_subdirectory(release)
add_subdirectory(scripts)
if(TEGULA_BUILD_LLM)
  add_subdirectory(llm)
endif()

set(TEGULA_TEST_FOLDERS fuzz language gradients ir trace passes gpu runtime backends bench kernels tuning examples
    CACHE STRING "The folders that tegula-tests is built from")
set(folders harness ${TEGULA_TEST_FOLDERS})
list(TRANSFORM folders APPEND /*.cpp)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folders})
if(NOT TEGULA_HAS_VULKAN)
  list(FILTER sources EXCLUDE REGEX "/tests/backends/vulkan/[^/]+$")
endif()
add_executable(tegula-tests ${sources})
target_include_directories(tegula-tests PRIVATE . ${PROJECT_SOURCE_DIR})
target_link_libraries(tegula-tests PRIVATE tegula::tegula tegula-bench-parts tegula-simulator tegula-threads GTest::gmock_main)
# The library does the work, and tests build several times faster unoptimised.
target_compile_options(tegula-tests PRIVATE -O0)
target_compile_definitions(tegula-tests PRIVATE TEGULA_TESTS_DIR="${CMAKE_CURRENT_SOURCE_DIR}")
target_precompile_headers(tegula-tests PRIVATE harness/array.hpp)
tegula_use_internals(tegula-tests)
tegula_use_vulkan(tegula-tests)
tegula_set_warnings(tegula-tests)
add_dependencies(tegula-tests fake-cuda fake-nvrtc)
configure_file(backends/bundles/format-1.bundle format-1.bundle COPYONLY)

find_path(TEGULA_CUDA_INCLUDE_DIR cuda.h HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES include)
if(TEGULA_CUDA_INCLUDE_DIR)
  target_include_directories(tegula-tests SYSTEM PRIVATE ${TEGULA_CUDA_INCLUDE_DIR})
endif()

gtest_discover_tests(tegula-tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES
                     PROPERTIES TIMEOUT 600 ENVIRONMENT ${test_environment})
