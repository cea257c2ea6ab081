# Short cuts that install what is missing, then call CMake.
.PHONY: demo test bench configure

JOBS ?= $(shell nproc)
CMAKE_FLAGS ?=

demo: configure
	cmake --build --preset release -j $(JOBS) --target demo
	build/release/examples/demo

test: configure
	cmake --build --preset release -j $(JOBS)
	ctest --preset release -j $(JOBS)

bench: configure
	cmake --build --preset release -j $(JOBS) --target tegula-bench
	build/release/bench/tegula-bench

configure:
	scripts/setup
	cmake --preset release $(CMAKE_FLAGS)
