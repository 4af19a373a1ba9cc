# The entry points. CMake does the building; see README.md for using it directly.
#
#   make        build the libraries and the command into build/
#   make run    replay two real models' allocations
#   make test   build with warnings as errors, and run the tests
#   make lint   check all C with clang-format and clang-tidy
#   make gpu-check  check and time millpond on this machine's GPUs, with no network
#   make clean  remove build/
#
# On Debian, run, test and lint first install whatever they lack. For another variant of the tests:
#
#   make test TEST_DIR=build/tsan CMAKE_FLAGS=-DMILLPOND_SANITIZE=thread

JOBS ?= $(shell nproc)
TEST_DIR ?= build/test
CMAKE_FLAGS ?=
FUZZ_SECONDS ?= 10

BUILD_NEEDS := compiler cmake zlib
TEST_NEEDS := $(BUILD_NEEDS) c++ pkg-config cmocka opencl

# 1% more than the 7,316,418,568 bytes that the trace has live at its peak.
BERT_CAPACITY := 7389582754

MAKEFLAGS += --no-print-directory
.PHONY: all run test lint fuzz gpu-check clean

all:
	@scripts/require --no-install $(BUILD_NEEDS)
	cmake -S . -B build $(CMAKE_FLAGS)
	cmake --build build --parallel $(JOBS)

run:
	@scripts/require $(BUILD_NEEDS)
	@$(MAKE) all
	@echo
	build/millpond replay traces/resnet18_train_varsize.csv.gz --device host
	@echo
	build/millpond replay traces/bert_large_serve.csv.gz --device sim --capacity $(BERT_CAPACITY)

test:
	@scripts/require $(TEST_NEEDS)
	cmake -S . -B $(TEST_DIR) -DMILLPOND_BUILD_TESTS=ON -DMILLPOND_WERROR=ON $(CMAKE_FLAGS)
	cmake --build $(TEST_DIR) --parallel $(JOBS)
	cd $(TEST_DIR) && ctest --output-on-failure --parallel $(JOBS)

lint:
	@scripts/require $(TEST_NEEDS) clang clang-format clang-tidy
	CC=clang CXX=clang++ cmake -S . -B build/lint -DMILLPOND_BUILD_TESTS=ON
	scripts/lint build/lint $(JOBS)

gpu-check:
	@$(MAKE) all
	cmake --build build --parallel $(JOBS) --target conformance
	scripts/gpu-check build

fuzz:
	@scripts/require $(TEST_NEEDS) clang clang-runtime
	CC=clang CXX=clang++ cmake -S . -B build/fuzz -DMILLPOND_BUILD_TESTS=ON \
	  -DMILLPOND_SANITIZE=fuzzer-no-link,address,undefined -DCMAKE_BUILD_TYPE=RelWithDebInfo
	cmake --build build/fuzz --parallel $(JOBS) --target fuzz_shape fuzz_size fuzz_trace
	for subject in shape size trace; do \
	  mkdir -p build/fuzz/$$subject && build/fuzz/tests/fuzz/fuzz_$$subject -verbosity=0 -timeout=10 \
	    -max_total_time=$(FUZZ_SECONDS) -print_final_stats=1 -artifact_prefix=build/fuzz/ \
	    build/fuzz/$$subject tests/fuzz/corpus/$$subject || exit; \
	done

clean:
	rm -rf build
