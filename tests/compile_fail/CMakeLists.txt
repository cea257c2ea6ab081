# Mistakes that the C++ compiler must stop. Each test turns on one macro of cases.cpp and reads the diagnostic.
set(compile ${CMAKE_CXX_COMPILER} -std=c++20 -fdiagnostics-color=never -I${PROJECT_SOURCE_DIR}/include)

# Most of each test's time would go to reading the library's headers. The compiler finds the .gch file by its name.
file(CONFIGURE OUTPUT tegula.hpp CONTENT "#include <tegula/tegula.hpp>\n")
add_test(NAME CompileTime.precompile COMMAND ${compile} -x c++-header tegula.hpp -o tegula.hpp.gch)
set_tests_properties(CompileTime.precompile PROPERTIES FIXTURES_SETUP precompiled_header)

function(add_compile_test case)
  string(TOUPPER ${case} macro)
  if(NOT ARGN) # warnings in the headers show only when those are read
    set(ARGN -include tegula.hpp)
  endif()
  add_test(NAME CompileTime.${case}
           COMMAND ${compile} -fsyntax-only -D${macro} ${ARGN} ${CMAKE_CURRENT_SOURCE_DIR}/cases.cpp)
  set_tests_properties(CompileTime.${case} PROPERTIES ENVIRONMENT LC_ALL=C TIMEOUT 120
                       FIXTURES_REQUIRED precompiled_header)
endfunction()

function(expect_error case pattern)
  add_compile_test(${case})
  set_tests_properties(CompileTime.${case} PROPERTIES PASS_REGULAR_EXPRESSION "error: [^\n]*${pattern}")
endfunction()

add_compile_test(no_mistake -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Werror)
# C++20 also tries == with its operands swapped, and rejects that form unless it returns bool.
add_compile_test(equality_either_way_round -Werror)

expect_error(store_to_an_input "tegula: an In is read-only")
expect_error(store_to_an_inputs_tile "tegula: an In is read-only")
expect_error(scatter_to_an_input "tegula: an In is read-only")
expect_error(store_through_an_inputs_pointer "tegula: an In is read-only")
expect_error(const_tensor_as_atomic "a const tensor cannot be an output")
expect_error(gather_of_wrong_rank "tegula: wrong tile rank: give one index for each axis")
expect_error(store_to_another_piece "tegula: Out::store takes no index")
expect_error(const_tensor_as_output "tegula: a const tensor cannot be an output")
expect_error(view_of_const_tensor_as_output "tegula: a const tensor cannot be an output")
expect_error(output_without_partition "tegula: an Out parameter takes tensor.partition")
expect_error(tensor_of_wrong_type "tegula: wrong element type: the tensor's differs")
expect_error(store_of_wrong_type "tegula: wrong element type. convert it with tg::cast")
expect_error(operands_of_mixed_types "tegula: the element types differ")
set_tests_properties(CompileTime.operands_of_mixed_types PROPERTIES FAIL_REGULAR_EXPRESSION "error: [^\n]*wrong element")
expect_error(store_of_wrong_rank "tegula: wrong tile rank: the tile has more axes than the output")
expect_error(tile_shape_of_wrong_rank "tegula: wrong tile rank: give one extent for each axis")
expect_error(wrong_argument_count "tegula: wrong argument count")
expect_error(native_if "tegula: a traced value has no truth value")
expect_error(native_conditional "tegula: a traced value has no truth value")
expect_error(native_and "tegula: a traced value has no truth value")
expect_error(bits_as_bool "tegula: bits cannot be reinterpreted as bool")
expect_error(scaled_product_of_packed_bytes "packed bytes need tg::unpack first")
expect_error(max_against_a_number "use tg::maximum or tg::minimum")
expect_error(fraction_as_axis "tegula: an axis, position, count or seed must be an integer")
expect_error(fraction_as_position "tegula: an axis, position, count or seed must be an integer")
expect_error(list_as_location "tegula: these arguments do not fit argmax")
expect_error(empty_list_of_axes "deleted function")
expect_error(load_from_an_input "tegula: an In has no piece of its own. use load_like")
expect_error(true_for_keepdims "pass tg::keepdims for true")
expect_error(number_as_mask "tegula: a mask must be a bool tile")
expect_error(extent_at_run_time "tegula: a tile's extents must be known while tracing")
expect_error(assigned_handle "deleted.*assign tiles, not handles")
expect_error(assigned_temporary "(no viable overloaded '='|as 'this' argument discards|no match for 'operator=')")
expect_error(assigned_slice "(no viable overloaded '='|as 'this' argument discards|no match for 'operator=')")
expect_error(capturing_lambda "tegula: a kernel's lambda cannot capture")
# The advice is a comment on the line that the compiler quotes.
expect_error(copied_tensor "deleted.*a Tensor cannot be copied: move it")

find_package(Python3 3.10 COMPONENTS Interpreter)
if(Python3_FOUND)
  if(CMAKE_CXX_COMPILER_ID STREQUAL Clang)
    set(every_error -ferror-limit=0)
  endif()
  add_test(NAME CompileTime.first_attempts
           COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/first_attempts.py ${compile} ${every_error})
  set_tests_properties(CompileTime.first_attempts PROPERTIES ENVIRONMENT LC_ALL=C TIMEOUT 120)
endif()

add_compile_test(dropped_launch)
set_tests_properties(CompileTime.dropped_launch PROPERTIES FAIL_REGULAR_EXPRESSION "error:"
                     PASS_REGULAR_EXPRESSION "warning: ignoring [^\n]*nodiscard")
