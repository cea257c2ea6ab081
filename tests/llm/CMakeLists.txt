file(GLOB sources CONFIGURE_DEPENDS *_test.cpp engine_*.cpp)
add_executable(tegula-llm-tests ${sources})
target_link_libraries(tegula-llm-tests PRIVATE tegula-llm-server GTest::gmock_main)
gtest_discover_tests(tegula-llm-tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES TEST_PREFIX llm.
                     PROPERTIES TIMEOUT 600 ENVIRONMENT ${test_environment})

add_executable(tegula-llm-compare-logits compare_logits.cpp)
target_link_libraries(tegula-llm-compare-logits PRIVATE tegula-llm-engine tegula-threads)
tegula_use_internals(tegula-llm-compare-logits)
add_executable(tegula-llm-text-probe text_probe.cpp)
target_link_libraries(tegula-llm-text-probe PRIVATE tegula-llm-text)

# A test runs only its writer, in a model's folder.
tegula_add_bundle(tegula-llm-test-kernels SOURCES ${PROJECT_SOURCE_DIR}/llm/cli/bundle.cpp LIBRARIES tegula-llm-engine
                  TARGETS sm_90 EXCLUDE_FROM_ALL FILE unused)
target_compile_definitions(tegula-llm-test-kernels-writer PRIVATE TEGULA_LLM_BUNDLE=".")
add_dependencies(tegula-llm-tests tegula-llm-test-kernels-writer fake-cuda fake-nvrtc)

foreach(target IN ITEMS tegula-llm-tests tegula-llm-compare-logits tegula-llm-text-probe tegula-llm-test-kernels-writer)
  target_compile_options(${target} PRIVATE -O0)
  tegula_unite_folders(${target})
  tegula_set_warnings(${target})
endforeach()

# From `template` on, they compare with packages that scripts/setup-references installs. The others need only Python.
set(scripts batch bundle cli generation hub input serve soak terminal template)
if(NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize") # these take minutes under a sanitizer
  list(APPEND scripts hub_interop settings tokenizer logits real_model)
endif()
set(environment ${test_environment} TEGULA_LLM=$<TARGET_FILE:tegula-llm>
    TEGULA_LLM_TEST_PROGRAMS=$<TARGET_FILE_DIR:tegula-llm-text-probe>)
foreach(script IN LISTS scripts)
  add_test(NAME llm.${script} COMMAND sh -c [[command -v "${TEGULA_TEST_PYTHON:-python3}" || exit 77
           exec "${TEGULA_TEST_PYTHON:-python3}" "$0"]] ${CMAKE_CURRENT_SOURCE_DIR}/${script}_test.py)
  set_tests_properties(llm.${script} PROPERTIES TIMEOUT 600 SKIP_RETURN_CODE 77 ENVIRONMENT "${environment}")
endforeach()
