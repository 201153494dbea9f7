# make demo          sets up .venv and runs the demo
# make test          sets up .venv and runs the C++ and Python tests
# make test-kernels  a sample of the GPU tests, on GPUs that the CPU simulates
# make test-gpu      the GPU tests: test-gpu-native, test-gpu-older and test-gpu-sanitizers
# make lint          formatting, clang-tidy, ruff and mypy
# make docs          renders the manual and the API reference into build/docs
#
# docs/testing.md has the other targets.
#
# With VENV=/some/environment OFFLINE=1, the tests use that environment and download nothing.
# With SANITIZE=1, the C++ tests get a build of their own, under AddressSanitizer and UBSan.
# With WHEEL=1, the tests use the build that made the wheel.

PYTHON ?= python3
VENV ?= $(CURDIR)/.venv
JOBS := $(shell nproc)
export PATH := $(VENV)/bin:$(PATH)

# pip compiles no module, so each is compiled at its first import. The tests' many processes
# must not all do that again.
unexport PYTHONDONTWRITEBYTECODE
PIP := $(VENV)/bin/python -m pip install --quiet --no-compile
TOOLS = $(if $(OFFLINE),,$(VENV)/.test-tools)
BUILD := build/$(if $(WHEEL),wheel,test)
CPP_BUILD := $(if $(SANITIZE),build/sanitized,$(BUILD))
SANITIZERS := -Og -g1 -fsanitize=address,undefined -fno-sanitize-recover=all
# GCC 12's leak check misreads the thread-local storage of libraries loaded at run time.
export ASAN_OPTIONS := intercept_tls_get_addr=0

# The oldest compiler that Vicino supports, where it is installed, builds the wheel.
WHEEL_CXX ?= $(or $(shell command -v g++-11),c++)

# The C++ tests cannot ask Python where its wheels are, and there may be no toolkit.
WHEEL_NVRTC = $(firstword $(wildcard $(VENV)/lib/python*/site-packages/nvidia/cu13/lib/libnvrtc.so.13))
WITH_NVRTC = VICINO_NVRTC=$(or $(VICINO_NVRTC),$(WHEEL_NVRTC))
OLDEST_NVRTC := $(CURDIR)/build/nvrtc/nvidia/cuda_nvrtc/lib/libnvrtc.so.12
NEWEST_NVRTC := $$(ls $(CURDIR)/build/nvrtc/nvidia/cu[0-9]*/lib/libnvrtc.so.[0-9][0-9] | tail -n 1)
PYTEST := python -m pytest
CTEST = ctest --test-dir $(CPP_BUILD) --parallel $(JOBS) --output-on-failure --no-tests=error
# Between them, each sample has every kernel family and every type.
NEWEST_SAMPLE := (75|87|100)_float16|(89|110)_bfloat16|(80|120)_float32|(86|90)_float64|Conv.*90_float16
OLDEST_SAMPLE := 75_b?float16|90_float(16|64)
# The operators, their gradients and torch.compile.
TORCH_CORE := $(patsubst %,tests/python/test_%.py,torch ball_pool searches gradients scatter voxels \
                sparse_conv conv grouped_mlp pointnet compile)
KERNEL_TESTS = VICINO_TESTS=$(CURDIR)/$(BUILD)/tests/cpp/vicino_tests $(PYTEST) tests/driver \
               --numprocesses $(JOBS) --dist worksteal
CXX_FILES = $(shell find benchmarks examples include kernels python src tests \
              -name '*.cpp' -o -name '*.hpp' -o -name '*.cuh' -o -name '*.cu')
DRIVER_CUDA = $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA[A-Z ]* Version: *\([0-9]*\).*/\1/p')
NVRTC_EXTRA = $(if $(DRIVER_CUDA),$(if $(filter 12,$(DRIVER_CUDA)),[cu12],[cu13]))

.PHONY: demo build build-cpp wheel nvrtcs test test-cpp test-python test-oldest-torch \
        test-kernels kernel-coverage test-gpu test-architectures test-install test-aarch64 lint docs

demo: $(VENV)/bin/pip
	$(PIP) ".$(NVRTC_EXTRA)"
	$(VENV)/bin/vicino demo

$(VENV)/bin/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.%-tools: pyproject.toml | $(VENV)/bin/pip
	$(PIP) "pip>=25.1"
	$(PIP) --group $*
	touch $@

# Under `make --jobs`, two pips must not write to the environment at once.
$(VENV)/.lint-tools: | $(TOOLS)

$(VENV)/.docs-tools: docs/requirements.txt | $(VENV)/bin/pip
	$(PIP) --requirement $<
	touch $@

# Outside the environment, where torch would load them in place of its own. The newest is not
# pinned, and is looked for in every run.
nvrtcs: $(TOOLS)
	$(PIP) --upgrade --target build/nvrtc "nvidia-cuda-nvrtc-cu12==12.1.*" nvidia-cuda-nvrtc

# PyG 2.7 calls torch_cluster, and later releases pyg-lib, so the tests run both.
build/pyg/torch_geometric: | $(TOOLS)
	$(if $(OFFLINE),,$(PIP) --no-deps --target build/pyg "torch-geometric==2.7.*")

# The oldest that pyproject.toml allows. It has no build for Python 3.13 or later.
build/oldest-torch/torch: | $(TOOLS)
	$(PIP) --no-warn-conflicts --target build/oldest-torch "torch==2.4.0"

# From the sdist, in an isolated environment and with no toolkit in sight, as a user's pip builds.
wheel: $(TOOLS)
	rm -rf dist build/sdist build/wheel
	python -m build --sdist
	mkdir -p build/sdist && tar -xf dist/*.tar.gz -C build/sdist --strip-components 1
	env -u CUDA_HOME -u CUDA_PATH CXX=$(WHEEL_CXX) python -m build --wheel build/sdist \
	  -Cbuild-dir=$(CURDIR)/build/wheel -Ccmake.define.CMAKE_IGNORE_PATH=/usr/local/cuda/include \
	  $(if $(WHEEL),-Ccmake.define.VICINO_TESTS=ON)
	auditwheel repair --wheel-dir dist build/sdist/dist/*.whl

# One build gives the installed package and the C++ tests.
ifdef WHEEL
build: wheel
	$(PIP) --force-reinstall --no-deps dist/*.whl
else
build: $(TOOLS)
	$(PIP) --no-build-isolation $(if $(OFFLINE),--no-deps) -Cbuild-dir=$(BUILD) \
	  -Ccmake.define.VICINO_TESTS=ON .
endif

ifdef SANITIZE
build-cpp: $(TOOLS)
	cmake -S . -B $(CPP_BUILD) -G Ninja -DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_FLAGS="$(SANITIZERS)" \
	  -DVICINO_TESTS=ON
	cmake --build $(CPP_BUILD) --target vicino_tests --parallel $(JOBS)
else
build-cpp: build
endif

test: test-cpp test-python

# In shards, since starting a process takes longer than most of these tests.
test-cpp: build-cpp
	seq 0 15 | $(WITH_NVRTC) OMP_WAIT_POLICY=passive GTEST_TOTAL_SHARDS=16 xargs -P $(JOBS) -I{} \
	  env GTEST_SHARD_INDEX={} $(CPP_BUILD)/tests/cpp/vicino_tests --gtest_brief=1 \
	  '--gtest_filter=-Architectures*'

test-python: build build/pyg/torch_geometric
	OMP_WAIT_POLICY=passive $(PYTEST) --numprocesses 2 --dist worksteal -m "not timed"
	$(PYTEST) -m timed

test-oldest-torch: build build/oldest-torch/torch
	PYTHONPATH=$(CURDIR)/build/oldest-torch$(PYTHONPATH:%=:%) OMP_WAIT_POLICY=passive \
	  $(PYTEST) --numprocesses 2 --dist worksteal -m "not timed and not gpu" $(TORCH_CORE)

test-kernels: build
	$(KERNEL_TESTS)

kernel-coverage: build
	rm -rf build/coverage && mkdir build/coverage
	VICINO_DRIVER_COVERAGE=$(CURDIR)/build/coverage VICINO_CACHE_DIR=$(CURDIR)/build/coverage/cache \
	  $(KERNEL_TESTS) -k test_case
	python tests/driver/line_coverage.py build/coverage

test-architectures: build-cpp nvrtcs
	rm -rf build/ptx
	VICINO_NVRTC=$(NEWEST_NVRTC) VICINO_DUMP=$(CURDIR)/build/ptx $(CTEST) \
	  --tests-regex '^Architectures$(if $(SAMPLE),.*($(NEWEST_SAMPLE)))'
	python tests/check_waits.py build/ptx
	VICINO_NVRTC=$(OLDEST_NVRTC) $(CTEST) --tests-regex '^Architectures.*($(OLDEST_SAMPLE))'

test-install: wheel
	tests/install.sh dist/*.whl build/wheel

test-aarch64: $(TOOLS)
	tests/on_aarch64.sh build/aarch64

test-gpu: test-gpu-native test-gpu-older test-gpu-sanitizers

test-gpu-%: build
	$(WITH_NVRTC) tests/run_on_gpu.sh $* $(BUILD)/tests/cpp/vicino_tests

lint: $(TOOLS) $(VENV)/.lint-tools
	clang-format --dry-run --Werror $(CXX_FILES)
	ruff format --check .
	ruff check .
	mypy
	cmake -S . -B build/lint -G Ninja -DVICINO_TESTS=ON -DVICINO_PYTHON=ON \
	  -DCMAKE_EXPORT_COMPILE_COMMANDS=ON -DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON
	find examples python src tests/cpp -name '*.cpp' | xargs -P $(JOBS) -n 1 clang-tidy -p build/lint --quiet
	cmake -S tests/driver -B build/driver -G Ninja
	ls tests/driver/*.cpp | xargs -P $(JOBS) -n 1 clang-tidy -p build/driver --quiet

# Warnings, such as a broken link, are errors.
docs: build $(if $(OFFLINE),,$(VENV)/.docs-tools)
	python -m sphinx --fail-on-warning --fresh-env --quiet --conf-dir docs . build/docs
