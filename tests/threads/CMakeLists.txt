# Runs the GPU compiler's output without a GPU. It is a library of its own so that it is optimised, as the tests are not.
add_library(tegula-threads STATIC arithmetic.cpp copies.cpp device.cpp machine.cpp matrices.cpp memory.cpp shadow.cpp
                                  synchronisation.cpp)
target_include_directories(tegula-threads PUBLIC ..)
target_link_libraries(tegula-threads PUBLIC tegula::tegula)
tegula_use_internals(tegula-threads)
tegula_set_warnings(tegula-threads)
