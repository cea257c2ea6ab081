# The tests of operations are a program of their own, so that ThreadSanitizer's build stays small.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(tegula-operation-tests ${sources} ../harness/harness.cpp)
set_target_properties(tegula-operation-tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/..)
target_include_directories(tegula-operation-tests PRIVATE ..)
target_link_libraries(tegula-operation-tests PRIVATE tegula::tegula GTest::gmock_main ${CMAKE_DL_LIBS})
target_compile_options(tegula-operation-tests PRIVATE -O0)
tegula_use_internals(tegula-operation-tests)
tegula_use_dlpack(tegula-operation-tests)
tegula_set_warnings(tegula-operation-tests)
add_dependencies(tegula-operation-tests fake-cuda fake-nvrtc fake-nvtx)

gtest_discover_tests(tegula-operation-tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES
                     PROPERTIES TIMEOUT 600 LABELS operations ENVIRONMENT ${test_environment})
