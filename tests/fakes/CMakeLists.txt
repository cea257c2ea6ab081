# Stand-ins for NVIDIA's libraries. The tests look for this folder beside their executable.
foreach(fake IN ITEMS cuda nvrtc)
  add_library(fake-${fake} MODULE ${fake}.cpp)
  target_compile_features(fake-${fake} PRIVATE cxx_std_20)
  tegula_set_warnings(fake-${fake})
endforeach()
set_target_properties(fake-cuda PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1)
