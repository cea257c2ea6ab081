# Stand-ins for NVIDIA's libraries. The tests look for this folder beside their executable.
foreach(fake IN ITEMS cuda nvrtc nvtx)
  add_library(fake-${fake} MODULE ${fake}.cpp)
  target_compile_features(fake-${fake} PRIVATE cxx_std_20)
  # Like the real ones, they are called through pointers whose handle types differ from their own.
  target_compile_options(fake-${fake} PRIVATE -fno-sanitize=undefined)
  tegula_set_warnings(fake-${fake})
endforeach()
target_link_libraries(fake-nvrtc PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(fake-cuda PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1)
if(TEGULA_NVTX_INCLUDE_DIR)
  target_include_directories(fake-nvtx SYSTEM PRIVATE ${TEGULA_NVTX_INCLUDE_DIR})
endif()
