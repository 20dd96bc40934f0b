# The everyday commands. The build itself is CMake's; see CMakePresets.json.

JOBS ?= $(shell nproc)
WARPLOOM := build/bin/warploom
# Override it to reuse an environment that already has tools/requirements.txt.
REFERENCE_ENV ?= .venv-reference
LINT_ENV := .venv-lint
CLIENT_ENV := .venv-client
SILERO_ENV := .venv-silero
export WARPLOOM_TEST_SILERO ?= $(abspath $(SILERO_ENV)/files/silero_vad/data/silero_vad.onnx)
DOCS_ENV := .venv-docs
PYTHON_ENV := .venv-python
RAY_ENV := .venv-ray
TORCH_ENV := .venv-torch

CXX_FILES := $(shell find bench examples include python src tests -name '*.[ch]' -o -name '*.cpp' -o -name '*.cuh')
CLANG_FORMAT ?= clang-format-19
# Versions before 21 also walk the system headers, which takes several times as long.
RUN_CLANG_TIDY ?= run-clang-tidy-22
# A regular expression for the batches of files to tidy, such as unity_compile; by default, all.
TIDY ?= .

.PHONY: all build-packages demo examples python stubs test server-test page-test torch-test torch-parity old-cpus-test test-full fuzz lint format parity gguf-parity bench clean

all: build/build.ninja
	cmake --build --preset release -j $(JOBS) --target warploom_cli warploom_plugins warploom_public

build-packages:
	@tools/install_packages.sh build
	@tools/install_shader_compiler.sh

build/build.ninja: | build-packages
	cmake --preset release

demo: all
	$(WARPLOOM) transcribe samples/hello.flac --model openai/whisper-base

examples: all
	cmake --build --preset release -j $(JOBS) --target classify_image

# Adds the Python module to the build.
build/python/ready: $(PYTHON_ENV)/ready | build/build.ninja
	cmake --preset release -DWARPLOOM_PYTHON=ON -DPython_EXECUTABLE="$(CURDIR)/$(PYTHON_ENV)/bin/python"
	touch $@

python: all build/python/ready
	cmake --build --preset release -j $(JOBS) --target warploom_python

stubs: python
	PYTHONPATH=build/python $(PYTHON_ENV)/bin/python -m nanobind.stubgen -P -m warploom._native \
	  -o python/warploom/_native.pyi
	PYTHONPATH=build/python $(PYTHON_ENV)/bin/python -m nanobind.stubgen -P -m warploom._ops \
	  -o python/warploom/_ops.pyi

test: build/python/ready $(SILERO_ENV)/ready
	@tools/install_packages.sh test
	cmake --build --preset release -j $(JOBS)
	ctest --preset release -j $(JOBS)

# The compiler, the runtime and the CPU backend, with no download.
QUICK_TESTS := base ir transforms compile runtime backends text nn generate
.PHONY: test-quick
test-quick: build/build.ninja
	cmake --build --preset release -j $(JOBS) --target $(QUICK_TESTS:%=test_%)
	printf 'build/bin/test_%s\n' $(QUICK_TESTS) | WARPLOOM_TEST_DEVICES=cpu xargs -P $(JOBS) -I{} env {} --gtest_brief=1

test: server-test
server-test: all $(CLIENT_ENV)/ready
	$(CLIENT_ENV)/bin/python -W ignore::DeprecationWarning -m unittest discover -s tests/server

server-test: page-test
page-test: all $(CLIENT_ENV)/ready
	@tools/install_packages.sh browser
	PYTHONPATH=tests/server $(CLIENT_ENV)/bin/python -m unittest discover -s tests/page

test: torch-test
torch-test: python $(TORCH_ENV)/ready
	PYTHONPATH=build/python $(TORCH_ENV)/bin/python -m pytest -q -rs -p no:cacheprovider -p no:logging tests/torch

.PHONY: docs docs-test docs-test-full
# Writes the manual's site to build-docs. The variable hides a notice of the theme's.
docs: $(DOCS_ENV)/ready
	@tools/install_packages.sh docs
	NO_MKDOCS_2_WARNING=1 $(DOCS_ENV)/bin/mkdocs build

test: docs-test
test-full: docs-test-full
docs-test docs-test-full: python $(TORCH_ENV)/ready $(CLIENT_ENV)/ready
	@tools/install_packages.sh examples
	PYTHONPATH=$(CURDIR)/build/python $(TORCH_ENV)/bin/python -m pytest -q -rs -p no:cacheprovider \
	  -p no:logging tests/docs $(if $(findstring full,$@),--full)

# Linux on x86-64 builds the packages of every platform: linux-x86_64, linux-aarch64 and windows-x86_64.
PLATFORM ?= linux-x86_64
.PHONY: dist dist-test
dist:
	JOBS=$(JOBS) packaging/dist.sh $(PLATFORM)

dist-test: all
	@tools/install_packages.sh test
	tests/install/dist_test.sh $(PLATFORM)

old-cpus-test: all
	@tools/install_packages.sh emulator
	cmake --build --preset release -j $(JOBS) --target test_cli
	tests/cli/old_cpus_test.sh build

test-full: test old-cpus-test parity torch-parity $(RAY_ENV)/ready
	$(CLIENT_ENV)/bin/python tests/server/soak.py
	cmake --preset sanitize
	cmake --build --preset sanitize -j $(JOBS)
	ctest --preset sanitize -j $(JOBS)
	cmake --preset threads
	cmake --build --preset threads -j $(JOBS)
	build-threads/bin/test_api --gtest_filter='-*TheSample'
	tests/install/packages_test.sh
	PYTHONPATH=build/python $(RAY_ENV)/bin/python -m pytest -q tests/python/slow_ray.py

# ARGS may give the seconds for each fuzzer, and then the names of some.
fuzz: | build-packages
	@tools/install_packages.sh fuzz
	cmake --preset fuzz
	cmake --build --preset fuzz -j $(JOBS)
	tests/fuzz/run.sh $(ARGS)

lint: docs build/python/ready $(LINT_ENV)/ready
	@tools/install_packages.sh lint
	@$(CLANG_FORMAT) --dry-run --Werror $(CXX_FILES)
	shellcheck .ci/run packaging/*.sh tools/*.sh tests/*/*.sh
	$(LINT_ENV)/bin/ruff format --check
	$(LINT_ENV)/bin/ruff check
	$(LINT_ENV)/bin/mypy
	$(LINT_ENV)/bin/python tools/check_layers.py
	NODE_PATH=/usr/share/nodejs eslint --format unix src/server/page
	tsc --project src/server/page
	$(RUN_CLANG_TIDY) -quiet -p build -j $(JOBS) -extra-arg=-w '$(TIDY)'

format: $(LINT_ENV)/ready
	@$(CLANG_FORMAT) -i $(CXX_FILES)
	$(LINT_ENV)/bin/ruff format

parity: python $(REFERENCE_ENV)/ready
	$(REFERENCE_ENV)/bin/python tools/parity.py $(ARGS)
	PYTHONPATH=build/python $(REFERENCE_ENV)/bin/python tools/generation_parity.py
	PYTHONPATH=build/python $(REFERENCE_ENV)/bin/python tools/embedding_parity.py
	$(REFERENCE_ENV)/bin/python tools/recurrent_parity.py
	$(REFERENCE_ENV)/bin/python tools/video_parity.py
	$(REFERENCE_ENV)/bin/python tools/onnx_parity.py
	$(REFERENCE_ENV)/bin/python -m bench.onnx_parity

torch-parity: python $(REFERENCE_ENV)/ready
	PYTHONPATH=build/python $(REFERENCE_ENV)/bin/python tools/torch_opinfo.py
	PYTHONPATH=build/python $(REFERENCE_ENV)/bin/python tools/torch_suite.py --routes pt2,core,compile
	PYTHONPATH=build/python $(REFERENCE_ENV)/bin/python tools/torch_suite.py --real

# LLAMA is the folder of llama.cpp's programs.
gguf-parity: all $(REFERENCE_ENV)/ready
	$(REFERENCE_ENV)/bin/python tools/gguf_parity.py $(LLAMA) $(ARGS)

bench: python $(REFERENCE_ENV)/ready
	cmake --build --preset release -j $(JOBS) --target own_transformer
	PYTHONPATH=build/python $(REFERENCE_ENV)/bin/python -m bench $(ARGS)

$(LINT_ENV)/ready: tools/requirements-lint.txt
$(REFERENCE_ENV)/ready: tools/requirements.txt
$(CLIENT_ENV)/ready: tools/requirements-client.txt
$(DOCS_ENV)/ready: tools/requirements-docs.txt
$(PYTHON_ENV)/ready: tools/requirements-python.txt
$(RAY_ENV)/ready: tools/requirements-ray.txt
$(TORCH_ENV)/ready: tools/requirements-torch.txt
$(addsuffix /ready,$(LINT_ENV) $(REFERENCE_ENV) $(CLIENT_ENV) $(DOCS_ENV) $(PYTHON_ENV) $(RAY_ENV) $(TORCH_ENV)):
	@tools/install_packages.sh python
	test -x $(@D)/bin/python || python3 -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --no-compile --requirement $^
	touch $@

# Only the model in the package is used. Without a network, its tests skip.
$(SILERO_ENV)/ready:
	@tools/install_packages.sh python
	python3 -m venv $(@D)
	-$(@D)/bin/python -m pip install --quiet --no-deps --target $(@D)/files silero-vad && touch $@

clean:
	rm -rf build build-docs build-sanitize build-threads build-fuzz
