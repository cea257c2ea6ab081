# The `tegula` package's extension module. pyproject.toml has the rest of the wheel.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS native/*.cpp)
tegula_add_python_module(_native ${sources})
target_compile_definitions(_native PRIVATE TEGULA_VERSION="${PROJECT_VERSION}")
set_target_properties(_native PROPERTIES INSTALL_RPATH "$ORIGIN/${CMAKE_INSTALL_LIBDIR}")
tegula_use_dlpack(_native)
tegula_unite_folders(_native)
tegula_set_warnings(_native)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
nanobind_add_stub(tegula-stubs MODULE _native OUTPUT _native.pyi PYTHON_PATH $<TARGET_FILE_DIR:_native> DEPENDS _native)
install(TARGETS _native DESTINATION .)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/_native.pyi DESTINATION .)
