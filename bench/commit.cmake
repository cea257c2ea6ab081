# Writes commit.hpp for the checkout at SOURCE, touching it only when it changes.
cmake_minimum_required(VERSION 3.25)
execute_process(COMMAND git describe --always --dirty --abbrev=12 --exclude=* WORKING_DIRECTORY ${SOURCE}
                OUTPUT_VARIABLE commit OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(NOT commit MATCHES "^[0-9a-f]+(-dirty)?$")
  set(commit unknown)
endif()
file(CONFIGURE OUTPUT commit.hpp @ONLY CONTENT
     "#pragma once\nnamespace bench {\ninline constexpr const char* commit = \"@commit@\";\n}\n")
