# Short cuts that install what is missing, then call CMake.
.PHONY: demo test test-long bench vulkan-report docs configure

JOBS ?= $(shell nproc)
CMAKE_FLAGS ?=

demo: configure
	cmake --build --preset release -j $(JOBS) --target demo
	build/release/examples/demo

test: configure
	cmake --build --preset release -j $(JOBS)
	ctest --preset release -j $(JOBS)

test-long: test
	TEGULA_FUZZ_SEEDS=0..2000 build/release/tests/tegula-tests --gtest_filter='Proofs.Never*:RandomKernelsAsThreads.*'
	TEGULA_FUZZ_SEEDS=0..200 ctest --preset release -j $(JOBS) -R 'On/RandomKernels|Chained'
	TEGULA_TEST_TARGETS='sm_80 sm_90' ctest --preset release -j $(JOBS) -R '/nvrtc$$'
	TEGULA_TILEIRAS=$$(scripts/setup --fetch-tileiras) \
	  tests/backends/tileir/assemble build/release/tests/tegula-tests sm_80 sm_90 sm_100 sm_120
	TEGULA_LONG_TESTS=1 ctest --preset release -j $(JOBS) -R '^(On|Subgroups|Bench)/'
	tests/backends/vulkan/lavapipe build/release/tests all
	TEGULA_LONG_TESTS=1 ctest --preset release -R '^llm\.(logits|real_model|soak)$$' --verbose
	cmake --preset sanitize -UTEGULA_TEST_FOLDERS
	cmake --build --preset sanitize -j $(JOBS)
	ctest --preset sanitize -j $(JOBS)

bench: configure
	cmake --build --preset release -j $(JOBS) --target tegula-bench
	build/release/bench/tegula-bench

vulkan-report: configure
	cmake --build --preset release -j $(JOBS)
	bash -o pipefail -c 'scripts/vulkan-report build/release 2>&1 | tee build/vulkan-report.txt'

# The manual as a site, in build/docs/html. Any warning fails it.
docs: build/docs/venv/installed
	rm -rf build/docs/html
	build/docs/venv/bin/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs/site \
	  --doctree-dir build/docs/doctrees . build/docs/html
	cp build/docs/html/README.html build/docs/html/index.html
	doxygen docs/site/Doxyfile

build/docs/venv/installed: docs/site/requirements.txt
	scripts/setup doxygen python3-venv
	python3 -m venv build/docs/venv
	build/docs/venv/bin/pip install --quiet --no-compile --requirement $<
	touch $@

configure:
	scripts/setup
	cmake --preset release $(CMAKE_FLAGS)
