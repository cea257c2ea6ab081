# tegula-llm uses Tegula as any other program would: through its public headers.
find_package(nlohmann_json REQUIRED)

add_library(tegula-llm-model STATIC model/checkpoint.cpp model/config.cpp model/encoding.cpp model/files.cpp
            model/generation_config.cpp model/json.cpp)
target_include_directories(tegula-llm-model PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(tegula-llm-model PUBLIC tegula::tegula nlohmann_json::nlohmann_json)
tegula_unite_folders(tegula-llm-model)
tegula_set_warnings(tegula-llm-model)

file(GLOB engine_sources CONFIGURE_DEPENDS engine/*.cpp)
add_library(tegula-llm-engine STATIC ${engine_sources})
target_link_libraries(tegula-llm-engine PUBLIC tegula-llm-model)
# Its host code only describes work, and three types of every kernel build several times faster unoptimised.
target_compile_options(tegula-llm-engine PRIVATE -O0)

# PCRE2, utf8proc and libedit are linked statically where they can be, and libcurl is loaded at run time, so that the
# binary can be copied to another machine.
find_package(CLI11 REQUIRED)
find_package(OpenSSL COMPONENTS Crypto)
find_path(TEGULA_CURL_INCLUDE_DIR curl/curl.h)
find_path(TEGULA_PCRE2_INCLUDE_DIR pcre2.h)
find_path(TEGULA_UTF8PROC_INCLUDE_DIR utf8proc.h)
find_path(TEGULA_EDIT_INCLUDE_DIR histedit.h)
find_path(TEGULA_BEAST_INCLUDE_DIR boost/beast/http/parser.hpp)
find_library(TEGULA_EDIT_LIBRARY NAMES libedit.a edit)
find_library(TEGULA_PCRE2_LIBRARY NAMES libpcre2-8.a pcre2-8)
find_library(TEGULA_UTF8PROC_LIBRARY NAMES libutf8proc.a utf8proc)
if(NOT (OpenSSL_FOUND AND TEGULA_CURL_INCLUDE_DIR AND TEGULA_PCRE2_INCLUDE_DIR AND TEGULA_UTF8PROC_INCLUDE_DIR
        AND TEGULA_EDIT_INCLUDE_DIR AND TEGULA_BEAST_INCLUDE_DIR))
  message(FATAL_ERROR "tegula-llm needs PCRE2, utf8proc, libedit, libcurl, OpenSSL and Boost's headers: apt-get "
                      "install libpcre2-dev libutf8proc-dev libedit-dev libcurl4-openssl-dev libssl-dev libboost-dev, "
                      "or configure with -DTEGULA_BUILD_LLM=OFF")
endif()
set(edit_libraries ${TEGULA_EDIT_LIBRARY})
foreach(name IN ITEMS tinfo bsd) # which a static libedit may need
  find_library(TEGULA_${name}_LIBRARY NAMES lib${name}.a ${name})
  if(TEGULA_${name}_LIBRARY)
    list(APPEND edit_libraries ${TEGULA_${name}_LIBRARY})
  endif()
endforeach()

file(GLOB text_sources CONFIGURE_DEPENDS text/*.cpp jinja/*.cpp)
add_library(tegula-llm-text STATIC ${text_sources})
target_include_directories(tegula-llm-text SYSTEM PRIVATE ${TEGULA_PCRE2_INCLUDE_DIR} ${TEGULA_UTF8PROC_INCLUDE_DIR})
target_link_libraries(tegula-llm-text PUBLIC tegula-llm-model PRIVATE ${TEGULA_PCRE2_LIBRARY} ${TEGULA_UTF8PROC_LIBRARY})

add_library(tegula-llm-hub STATIC hub/download.cpp hub/environment.cpp hub/http.cpp hub/hub.cpp)
target_include_directories(tegula-llm-hub SYSTEM PRIVATE ${TEGULA_CURL_INCLUDE_DIR})
target_link_libraries(tegula-llm-hub PUBLIC tegula-llm-model PRIVATE OpenSSL::Crypto ${CMAKE_DL_LIBS})

file(GLOB server_sources CONFIGURE_DEPENDS server/*.cpp)
add_library(tegula-llm-server STATIC ${server_sources})
target_include_directories(tegula-llm-server SYSTEM PRIVATE ${TEGULA_BEAST_INCLUDE_DIR})
target_link_libraries(tegula-llm-server PUBLIC tegula-llm-engine tegula-llm-text PRIVATE OpenSSL::Crypto)
# What it does for a token takes microseconds even so, and Asio builds several times faster unoptimised.
target_compile_options(tegula-llm-server PRIVATE -O0)

file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.cpp)
list(FILTER cli_sources EXCLUDE REGEX "/bundle[.]cpp$")
add_executable(tegula-llm ${cli_sources})
target_include_directories(tegula-llm SYSTEM PRIVATE ${TEGULA_EDIT_INCLUDE_DIR})
target_link_libraries(tegula-llm PRIVATE tegula-llm-server tegula-llm-hub OpenSSL::Crypto CLI11::CLI11 ${edit_libraries})
target_compile_definitions(tegula-llm PRIVATE TEGULA_VERSION="${PROJECT_VERSION}")
# It only parses flags and prints, and CLI11 builds several times faster unoptimised.
target_compile_options(tegula-llm PRIVATE -O0)
tegula_find_library_when_installed(tegula-llm)

set(TEGULA_LLM_BUNDLE "" CACHE STRING "A model's folder, or a shape such as Qwen3-4B, whose kernels tegula-llm embeds")
set(TEGULA_LLM_BUNDLE_TARGETS sm_90 CACHE STRING "The GPUs for which they are compiled")
if(TEGULA_LLM_BUNDLE)
  tegula_add_bundle(tegula-llm-kernels SOURCES cli/bundle.cpp LIBRARIES tegula-llm-engine
                    TARGETS ${TEGULA_LLM_BUNDLE_TARGETS})
  # As bytes, so that no character of a path can end the string.
  string(HEX "${TEGULA_LLM_BUNDLE}" model)
  string(REGEX REPLACE ".." "\\\\x\\0" model "${model}")
  target_compile_definitions(tegula-llm-kernels-writer PRIVATE "TEGULA_LLM_BUNDLE=\"${model}\"")
  target_link_libraries(tegula-llm PRIVATE tegula-llm-kernels)
endif()

foreach(target IN ITEMS tegula-llm-engine tegula-llm-text tegula-llm-hub tegula-llm-server tegula-llm)
  tegula_unite_folders(${target})
  tegula_set_warnings(${target})
endforeach()
if(TEGULA_INSTALL)
  install(TARGETS tegula-llm)
endif()
