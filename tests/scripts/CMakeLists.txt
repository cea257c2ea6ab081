find_package(Python3 3.10 COMPONENTS Interpreter)
if(Python3_FOUND)
  add_test(NAME scripts.plot_results COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/plot_results_test.py)
endif()
