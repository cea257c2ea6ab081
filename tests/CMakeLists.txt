find_package(GTest REQUIRED)
include(GoogleTest)

file(GLOB sources CONFIGURE_DEPENDS harness/*.cpp language/*.cpp support/*.cpp ir/*.cpp trace/*.cpp passes/*.cpp
     runtime/*.cpp backends/*.cpp backends/check/*.cpp backends/cuda/*.cpp bench/*.cpp)
add_executable(tegula-tests ${sources})
target_include_directories(tegula-tests PRIVATE . ${PROJECT_SOURCE_DIR})
target_link_libraries(tegula-tests PRIVATE tegula::tegula tegula-bench-parts GTest::gmock_main)
# The library does the work, and tests build several times faster unoptimised.
target_compile_options(tegula-tests PRIVATE -O0)
tegula_use_internals(tegula-tests)
tegula_set_warnings(tegula-tests)
gtest_discover_tests(tegula-tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES
                     PROPERTIES TIMEOUT 600 ENVIRONMENT TEGULA_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache)
