# make demo      sets up .venv and runs the demo
# make test      sets up .venv and runs the C++ and Python tests
# make test-gpu  also runs them as older cards, and under compute-sanitizer
# make lint      formatting, clang-tidy, ruff and mypy
#
# With VENV=/some/environment OFFLINE=1, the tests use that environment and download nothing.

PYTHON ?= python3
VENV ?= $(CURDIR)/.venv
BUILD := build/test
JOBS := $(shell nproc)
export PATH := $(VENV)/bin:$(PATH)

PIP := $(VENV)/bin/python -m pip install --quiet
# The C++ tests cannot ask Python where its wheels are, and there may be no toolkit.
WHEEL_NVRTC = $(firstword $(wildcard $(VENV)/lib/python*/site-packages/nvidia/cu13/lib/libnvrtc.so.13))
WITH_NVRTC = VICINO_NVRTC=$(or $(VICINO_NVRTC),$(WHEEL_NVRTC))
CTEST = $(WITH_NVRTC) ctest --test-dir $(BUILD) --parallel $(JOBS) --output-on-failure --no-tests=error
CXX_FILES = $(shell find benchmarks examples include kernels python src tests \
              -name '*.cpp' -o -name '*.hpp' -o -name '*.cuh' -o -name '*.cu')
DRIVER_CUDA = $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA Version: *\([0-9]*\).*/\1/p')
NVRTC_EXTRA = $(if $(DRIVER_CUDA),$(if $(filter 12,$(DRIVER_CUDA)),[cu12],[cu13]))

# clang-tidy cannot read GCC's omp.h, and takes LLVM's.
OMP_FOLDER = $(dir $(firstword $(wildcard /usr/lib/llvm-*/lib/clang/*/include/omp.h)))

.PHONY: demo build test test-gpu test-architectures lint

demo: $(VENV)/bin/pip
	$(PIP) ".$(NVRTC_EXTRA)"
	$(VENV)/bin/vicino demo

$(VENV)/bin/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.%-tools: pyproject.toml | $(VENV)/bin/pip
	$(PIP) "pip>=25.1"
	$(PIP) --group $*
	touch $@

# One build gives the installed package and the C++ tests.
build: $(if $(OFFLINE),,$(VENV)/.test-tools)
	$(PIP) --no-build-isolation $(if $(OFFLINE),--no-deps) -Cbuild-dir=$(BUILD) \
	  -Ccmake.define.VICINO_TESTS=ON -Ccmake.define.CMAKE_EXPORT_COMPILE_COMMANDS=ON .

test: build
	$(CTEST) --exclude-regex ^Architectures
	$(VENV)/bin/python -m pytest

test-architectures: build
	$(CTEST) --tests-regex ^Architectures

test-gpu: build
	$(WITH_NVRTC) tests/run_on_gpu.sh $(BUILD)/tests/cpp/vicino_tests

lint: build $(VENV)/.lint-tools
	clang-format --dry-run --Werror $(CXX_FILES)
	ruff format --check .
	ruff check .
	mypy
	find examples python src tests -name '*.cpp' | xargs -P $(JOBS) -n 1 \
	  clang-tidy -p $(BUILD) --quiet $(addprefix --extra-arg=-idirafter,$(OMP_FOLDER))
