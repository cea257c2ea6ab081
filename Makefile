# Short cuts that install what is missing, then call CMake.
.PHONY: demo test bench configure

JOBS ?= $(shell nproc)
CMAKE_FLAGS ?=
WITH_NVRTC = TEGULA_NVRTC="$$(scripts/setup --print-nvrtc)"

demo: configure
	cmake --build --preset release -j $(JOBS) --target demo
	$(WITH_NVRTC) build/release/examples/demo

test: configure
	cmake --build --preset release -j $(JOBS)
	$(WITH_NVRTC) ctest --preset release -j $(JOBS)

bench: configure
	cmake --build --preset release -j $(JOBS) --target tegula-bench
	$(WITH_NVRTC) build/release/bench/tegula-bench

configure:
	scripts/setup
	cmake --preset release $(CMAKE_FLAGS)
