# Each target does its own set-up: system packages, .venv and the build.

PYTHON ?= python3
JOBS ?= $(shell nproc)
# Each test process may need 8 GB.
TEST_JOBS ?= 2
CLANG ?= clang++
FUZZ_SECONDS ?= 600

VENV := $(CURDIR)/.venv
BIN := $(VENV)/bin
BUILD := build/native
SYSTEM_PACKAGES := libhwy-dev libxxhash-dev nlohmann-json3-dev libgtest-dev libbenchmark-dev ninja-build ccache cmake g++
# For the debugger's window.
QT_PACKAGES := libegl1 libgl1 libglib2.0-0 libdbus-1-3 libfontconfig1 fonts-dejavu-core libx11-xcb1 libxkbcommon-x11-0 \
  libxcb-cursor0 libxcb-icccm4 libxcb-keysyms1 libxcb-randr0 libxcb-shape0 libxcb-sync1 libxcb-xfixes0
# Exact, and installed first: an open range would let pip choose a newer release.
TORCH := $(shell grep -o 'torch==[0-9.]*' pyproject.toml)
CONFIGURE := cmake -S . -B $(BUILD) -GNinja -DNPU_BUILD_EXTENSION=ON -DNPU_BUILD_TESTS=ON -DPython_EXECUTABLE=$(BIN)/python
# pip installs a copy, which a rebuild would leave behind.
LINK_RUNNER := ln -sf $(CURDIR)/torch_npu/sdk/bin/npu-run $(BIN)/npu-run
CPP_FILES = $(shell find compiler csrc device_model examples tests -name '*.cpp' -o -name '*.c' -o -name '*.h')

export CMAKE_BUILD_PARALLEL_LEVEL := $(JOBS)

.PHONY: build extension demo test recipes lint format bench fuzz clean system-packages configure

# Only this target fetches ONNX Runtime's headers, and so builds its execution provider.
build: $(VENV)/.developer configure
	@grep -qs '^NPU_FETCH_ONNXRUNTIME:BOOL=ON' $(BUILD)/CMakeCache.txt || $(CONFIGURE) -DNPU_FETCH_ONNXRUNTIME=ON
	cmake --build $(BUILD)

extension: configure
	cmake --build $(BUILD) --target npu_extension

demo: extension
	$(BIN)/python examples/demo.py

test: SYSTEM_PACKAGES += $(QT_PACKAGES) xvfb
# PyTorch's idle threads would spin on the cores that the other test processes need.
test: export OMP_WAIT_POLICY ?= passive
test: build
	ctest --test-dir $(BUILD) --output-on-failure --no-tests=error --parallel $(JOBS)
	$(BIN)/python -m pytest --numprocesses $(TEST_JOBS) --dist loadfile --ignore tests/tensorflow
	@# Apart, so that the other tests do not share a process with TensorFlow's threads and memory.
	$(BIN)/python -m pytest --numprocesses $(TEST_JOBS) --dist loadfile tests/tensorflow

# Three pretrained models, each quantised for the edge targets and run from C. CHIPS chooses among those.
recipes: $(VENV)/.developer extension
	for name in embedder detector speech; do $(BIN)/python examples/recipes/$$name.py $(CHIPS) || exit 1; done

# The device model's and the driver's tests under ThreadSanitizer, and under AddressSanitizer with UBSan.
.PHONY: test-sanitizers build-sanitizers
test-sanitizers: sanitized-thread sanitized-address
build-sanitizers: build-sanitized-thread build-sanitized-address

build-sanitized-thread: SANITIZERS := thread
build-sanitized-address: SANITIZERS := address,undefined
build-sanitized-%: system-packages
	cmake -S . -B build/$* -GNinja -DNPU_BUILD_TESTS=ON -DNPU_SANITIZERS=$(SANITIZERS) -DNPU_EXTENSION_DIR=$(CURDIR)/build/$*
	cmake --build build/$* --target device_model_tests runtime_tests

sanitized-%: build-sanitized-%
	ctest --test-dir build/$* --output-on-failure --no-tests=error --parallel $(JOBS) -R '^(device_model|runtime)$$'

# The RTL and its firmware, against the model. RTL_OPTIONS=--short takes fewer random cases, and does not synthesise.
.PHONY: test-rtl
test-rtl: SYSTEM_PACKAGES += verilator gcc-riscv64-unknown-elf yosys
test-rtl: $(VENV)/.developer extension
	$(BIN)/pip install --quiet '$(shell grep -o 'pythondata-cpu-vexriscv==[0-9a-z.]*' pyproject.toml)'
	cmake --build $(BUILD) --target rtl_sequences rtl_layers
	$(BIN)/python -m pytest tests/rtl -rsP --show-capture=stdout $(RTL_OPTIONS)

# Cross-compiles the device and the runtime, and runs them under QEMU. Needs Debian or Ubuntu.
.PHONY: test-aarch64 test-install
AARCH64 := $(CURDIR)/build/aarch64
QEMU := qemu-aarch64 -L /usr/aarch64-linux-gnu
test-aarch64: SYSTEM_PACKAGES += g++-aarch64-linux-gnu qemu-user
test-aarch64: $(VENV)/.developer extension
	test -f $(AARCH64)/libraries/complete || tests/portability/fetch_aarch64_libraries.sh $(AARCH64)/libraries
	cmake -S . -B $(AARCH64) -GNinja --toolchain cmake/aarch64.cmake -DCMAKE_PREFIX_PATH=$(AARCH64)/libraries/usr \
	  -DNPU_BUILD_TESTS=ON -DNPU_EXTENSION_DIR=$(AARCH64)
	cmake --build $(AARCH64) --target device_model_tests runtime_tests npu-run
	$(BIN)/python tests/portability/same_bits.py $(QEMU) $(AARCH64)/sdk/bin/npu-run
	$(QEMU) $(AARCH64)/tests/runtime_tests
	$(QEMU) $(AARCH64)/tests/device_model_tests

# WAYS chooses among: wheel git clone newer-torch.
test-install: system-packages
	PYTHON=$(PYTHON) tests/portability/installs.sh $(WAYS)

# OpenVINO comes without its one other dependency, which is its telemetry.
bench: build
	$(BIN)/pip install --quiet --no-deps openvino
	$(BIN)/python tests/benchmarks/run.py
	$(BIN)/python tests/benchmarks/keras_models.py

# Needs Clang 16 or later, with its sanitizers' libraries. Use -j3 to fuzz all at once.
fuzz: fuzz-commands fuzz-package fuzz-npy

fuzz-%: build/fuzz/seeds
	cd build/fuzz && tests/fuzz_$* -max_total_time=$(FUZZ_SECONDS) -timeout=20 -print_final_stats=1 seeds/$*

.PHONY: build/fuzz/seeds
build/fuzz/seeds: $(VENV)/.developer extension
	cmake -S . -B build/fuzz -GNinja -DNPU_BUILD_TESTS=ON -DCMAKE_CXX_COMPILER=$(CLANG) \
	  -DNPU_SANITIZERS=address,undefined,fuzzer-no-link
	cmake --build build/fuzz --target command_seeds fuzz_commands fuzz_package fuzz_npy
	$(BIN)/python tests/fuzz/seeds.py $@
	build/fuzz/tests/command_seeds $@

# clang-tidy needs the generated headers, hence the build.
lint: build
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	@$(BIN)/clang-format --dry-run --Werror $(CPP_FILES)
	@$(BIN)/python -c 'import json, sys; print(*{unit["file"] for unit in json.load(sys.stdin)}, sep="\n")' \
	  < $(BUILD)/compile_commands.json | grep -Ev '/(generated|_deps)/' | sort | \
	  xargs -d '\n' -P $(JOBS) -n 1 $(BIN)/clang-tidy -p $(BUILD) --config-file .clang-tidy --quiet
	$(BIN)/clang-tidy --quiet examples/*.c examples/recipes/*.c -- -Icsrc/sdk/include
	$(BIN)/clang-tidy --quiet --checks=-performance-no-int-to-ptr csrc/riscv/*.c -- \
	  --target=riscv32 -ffreestanding -I$(BUILD)/generated/hardware

format: $(VENV)/.developer
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .
	@$(BIN)/clang-format -i $(CPP_FILES)

clean:
	rm -rf build torch_npu/_C.*.so torch_npu/_C.torch_version torch_npu/sdk

configure: $(VENV)/.installed
	@grep -qs '^NPU_BUILD_TESTS:BOOL=ON' $(BUILD)/CMakeCache.txt && test -f $(BUILD)/build.ninja || \
	  $(CONFIGURE) -DNPU_FETCH_ONNXRUNTIME=OFF

# pip would compile the extension itself, but would show no progress for several minutes.
$(VENV)/.installed: pyproject.toml setup.py | system-packages
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet '$(TORCH)' 'setuptools>=77'
	$(CONFIGURE) -DNPU_FETCH_ONNXRUNTIME=OFF
	cmake --build $(BUILD) --target npu_extension
	$(BIN)/pip install --quiet --no-build-isolation --editable '.[demo]'
	$(LINK_RUNNER)
	touch $@

# The heavy extras, which the demo does without.
$(VENV)/.developer: $(VENV)/.installed
	$(BIN)/pip install --quiet --no-build-isolation --editable '.[test,bench,lint,tensorflow]'
	$(LINK_RUNNER)
	touch $@

# Without apt, install a C++20 compiler, CMake and Ninja yourself; CMake fetches the libraries.
system-packages:
	@command -v apt-get >/dev/null || exit 0; \
	missing=; \
	for package in $(SYSTEM_PACKAGES) $$($(PYTHON) -c 'import os, sys; \
	    print("python3-dev python3-venv" * os.path.realpath(sys.executable).startswith("/usr/bin/"))'); do \
	  dpkg-query -W -f='$${Status}' $$package 2>/dev/null | grep -q 'ok installed' || missing="$$missing $$package"; \
	done; \
	test -n "$$missing" || exit 0; \
	echo "Installing system packages:$$missing"; \
	sudo=$$(test "$$(id -u)" = 0 || echo sudo); \
	$$sudo apt-get update -qq && \
	$$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $$missing
