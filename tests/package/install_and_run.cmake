# Installs `build` under `scratch`, then builds and runs `example` against the installed files alone.
function(run)
  execute_process(COMMAND ${ARGN} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

file(REMOVE_RECURSE ${scratch})
unset(ENV{DESTDIR})
run(${CMAKE_COMMAND} --install ${build} --config "${config}" --prefix ${scratch}/staging)
# A package that remembers where it was installed fails after a move.
file(RENAME ${scratch}/staging ${scratch}/prefix)
# The same compiler and flags, or a library built with a sanitizer would not link.
run(${CMAKE_CTEST_COMMAND} --build-and-test ${CMAKE_CURRENT_LIST_DIR}/consumer ${scratch}/build
    --build-generator ${generator}
    --build-options -DCMAKE_PREFIX_PATH=${scratch}/prefix -DEXAMPLE=${example} -DCMAKE_CXX_COMPILER=${compiler}
                    "-DCMAKE_CXX_FLAGS=${flags}" "-DCMAKE_EXE_LINKER_FLAGS=${linker_flags}"
    --test-command consumer)
file(REMOVE_RECURSE ${scratch})
