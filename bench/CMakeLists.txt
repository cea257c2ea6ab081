find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_path(TEGULA_PSTREAMS_INCLUDE_DIR pstreams/pstream.h REQUIRED)

# Run at every build, so that results name the commit that was built.
add_custom_target(tegula-commit
  COMMAND ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR} -P ${CMAKE_CURRENT_SOURCE_DIR}/commit.cmake
  BYPRODUCTS commit.hpp)

# What the tests cover.
file(GLOB parts CONFIGURE_DEPENDS harness/*.cpp general/*.cpp)
add_library(tegula-bench-parts STATIC ${parts} peers/cublas.cpp peers/python_peer.cpp)
# It only traces kernels, and builds several times faster unoptimised.
set_source_files_properties(general/registry.cpp PROPERTIES COMPILE_OPTIONS -O0 SKIP_UNITY_BUILD_INCLUSION ON)
file(GLOB scripts CONFIGURE_DEPENDS general/*.py library/*.py library/*.hpp peers/*.py)
foreach(script IN LISTS scripts)
  cmake_path(GET script FILENAME name)
  configure_file(${script} tegula-bench-scripts/${name} COPYONLY)
endforeach()
if(CMAKE_CXX_FLAGS MATCHES "-fsanitize") # such a build is for tests, and times nothing
  target_compile_options(tegula-bench-parts PRIVATE -O0)
endif()
target_include_directories(tegula-bench-parts PUBLIC ${PROJECT_SOURCE_DIR})
target_include_directories(tegula-bench-parts SYSTEM PUBLIC ${TEGULA_PSTREAMS_INCLUDE_DIR})
target_link_libraries(tegula-bench-parts PUBLIC tegula::tegula nlohmann_json::nlohmann_json)

file(GLOB suites CONFIGURE_DEPENDS suites/*_suite.cpp suites/*_cases.cpp)
add_executable(tegula-bench main.cpp ${suites} peers/cublas_lt.cpp peers/onednn.cpp)
add_dependencies(tegula-bench tegula-commit)
target_include_directories(tegula-bench PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(tegula-bench PRIVATE tegula-bench-parts CLI11::CLI11)
tegula_find_library_when_installed(tegula-bench)
# Most of the suites' code only traces kernels, and builds in half the time so. This one times its own host code.
target_compile_options(tegula-bench PRIVATE -O1)
set_source_files_properties(suites/launch_suite.cpp PROPERTIES COMPILE_OPTIONS -O2 SKIP_UNITY_BUILD_INCLUSION ON)

if(TEGULA_BUILD_LLM)
  target_sources(tegula-bench PRIVATE suites/llm_serving.cpp suites/llm_suites.cpp)
  target_link_libraries(tegula-bench PRIVATE tegula-llm-server tegula-llm-hub)
  target_compile_definitions(tegula-bench PRIVATE TEGULA_HAS_LLM)
endif()

# For a GPU whose machine has no assembler: build this where there is one, and name its file in TEGULA_BUNDLES.
tegula_add_bundle(tegula-bench-bundle SOURCES suites/tileir_bundle.cpp suites/tileir_cases.cpp
                  LIBRARIES tegula-bench-parts DEVICES tileir TARGETS sm_90 FILE tileir.bundle EXCLUDE_FROM_ALL)
tegula_use_internals(tegula-bench-bundle-writer)

# For gallery.py. Its time is all in the library.
add_library(tegula-gallery MODULE scripts/gallery_module.cpp)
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
  install(FILES ${scripts} DESTINATION ${CMAKE_INSTALL_BINDIR}/tegula-bench-scripts)
endif()
