# A user's project. It sets no C++ standard, since the package must bring that.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

find_package(tegula 0.1 REQUIRED)
add_executable(consumer ${EXAMPLE})
target_link_libraries(consumer PRIVATE tegula::tegula)
