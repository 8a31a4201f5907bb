# tests/fuzz/fuzz_NAME.c is a libFuzzer target. It needs a build with CC=clang,
# SANITIZE=address,undefined and CFLAGS=-fsanitize=fuzzer-no-link.
FUZZERS := $(patsubst tests/fuzz/%.c,$(BUILD)/tests/%,$(wildcard tests/fuzz/fuzz_*.c))

$(FUZZERS): $(BUILD)/tests/%: $(BUILD)/obj/tests/fuzz/%.o $(TEST_SUPPORT) $(LIBRARY)
	$(LINK) -fsanitize=fuzzer
