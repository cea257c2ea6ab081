find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

# Run at every build, so that results name the commit that was built.
add_custom_target(tegula-commit
  COMMAND ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR} -P ${CMAKE_CURRENT_SOURCE_DIR}/commit.cmake
  BYPRODUCTS commit.hpp)

add_library(tegula-bench-parts STATIC cases.cpp cublas.cpp data.cpp gpu.cpp machine_code.cpp report.cpp statistics.cpp)
target_sources(tegula-bench-parts PRIVATE attention_suite.cpp cublas_lt.cpp gemm_suite.cpp python_peer.cpp
               tileir_cases.cpp tileir_suite.cpp)
configure_file(cpu_peers.py tegula-bench-cpu-peers.py COPYONLY)
configure_file(python_calls.py tegula-bench-python-calls.py COPYONLY)
configure_file(peers.py tegula-bench-peers.py COPYONLY)
target_sources(tegula-bench-parts PRIVATE block_scaled_cases.cpp)
target_sources(tegula-bench-parts PRIVATE session.cpp general/problem.cpp general/registry.cpp general/suites.cpp
               general/twins.cpp)
# It only traces kernels, and builds several times faster unoptimised.
set_source_files_properties(general/registry.cpp PROPERTIES COMPILE_OPTIONS -O0 SKIP_UNITY_BUILD_INCLUSION ON)
file(GLOB general_scripts CONFIGURE_DEPENDS general/*.py)
foreach(script IN LISTS general_scripts)
  cmake_path(GET script FILENAME name)
  configure_file(${script} tegula-bench-general/${name} COPYONLY)
endforeach()
if(CMAKE_CXX_FLAGS MATCHES "-fsanitize") # such a build is for tests, and times nothing
  target_compile_options(tegula-bench-parts PRIVATE -O0)
endif()
target_include_directories(tegula-bench-parts PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(tegula-bench-parts PUBLIC tegula::tegula nlohmann_json::nlohmann_json)

add_executable(tegula-bench main.cpp cpu_library_suite.cpp cpu_race.cpp cpu_suite.cpp onednn.cpp
               launch_suite.cpp memory_suite.cpp python_suite.cpp)
add_dependencies(tegula-bench tegula-commit)
target_include_directories(tegula-bench PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(tegula-bench PRIVATE tegula-bench-parts CLI11::CLI11)
tegula_find_library_when_installed(tegula-bench)

if(TEGULA_BUILD_LLM)
  target_sources(tegula-bench PRIVATE llm_suites.cpp)
  target_link_libraries(tegula-bench PRIVATE tegula-llm-engine tegula-llm-hub)
  target_compile_definitions(tegula-bench PRIVATE TEGULA_HAS_LLM)
  configure_file(llm_peers.py tegula-bench-llm-peers.py COPYONLY)
endif()

# For a GPU whose machine has no assembler: build this where there is one, and name its file in TEGULA_BUNDLES.
tegula_add_bundle(tegula-bench-bundle SOURCES tileir_bundle.cpp LIBRARIES tegula-bench-parts DEVICES tileir
                  TARGETS sm_90 FILE tileir.bundle EXCLUDE_FROM_ALL)

# For gallery.py. Its time is all in the library.
add_library(tegula-gallery MODULE gallery_module.cpp)
target_include_directories(tegula-gallery PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(tegula-gallery PRIVATE tegula::tegula)
target_compile_options(tegula-gallery PRIVATE -O0)
tegula_set_warnings(tegula-gallery)

foreach(target IN ITEMS tegula-bench-parts tegula-bench)
  tegula_use_internals(${target})
  tegula_set_warnings(${target})
endforeach()
if(TEGULA_INSTALL)
  install(TARGETS tegula-bench)
  install(FILES cpu_peers.py TYPE BIN RENAME tegula-bench-cpu-peers.py)
  install(FILES llm_peers.py TYPE BIN RENAME tegula-bench-llm-peers.py)
  install(FILES python_calls.py TYPE BIN RENAME tegula-bench-python-calls.py)
  install(FILES peers.py TYPE BIN RENAME tegula-bench-peers.py)
  install(FILES ${general_scripts} DESTINATION ${CMAKE_INSTALL_BINDIR}/tegula-bench-general)
endif()
