# Tests run against three builds: BUILD itself, BUILD/sanitized (ASan, UBSan and libFuzzer's
# coverage) and BUILD/threads (ThreadSanitizer).
SUITES ?=
FUZZ_SECONDS ?= 600
HELP += "make test|install what is missing, build, and run every test, or SUITES='test_ot*'" \
	"make fuzz|run each fuzz target for FUZZ_SECONDS ($(FUZZ_SECONDS)), or SUITES=fuzz_config"

FUZZERS := $(patsubst tests/fuzz/%.c,$(BUILD)/tests/%,$(wildcard tests/fuzz/fuzz_*.c))
THREADED_TESTS := $(filter $(addprefix $(BUILD)/tests/test_,api% net_grpc% net_lane% net_link% \
	peer% ranks),$(TESTS))

INSTRUMENTED = --no-print-directory CC="$(CLANG)" NVCC= WERROR= OPTIMISE=-O1 \
	KERNELS_FROM=$(BUILD)
SANITIZED = $(INSTRUMENTED) BUILD=$(BUILD)/sanitized SANITIZE=address,undefined \
	CFLAGS="-fsanitize=fuzzer-no-link -gline-tables-only"
THREADED = $(INSTRUMENTED) BUILD=$(BUILD)/threads SANITIZE=thread CFLAGS=-gline-tables-only

# The kernels take most of a daemon's time and are several times slower with checks, so only the C
# tests and the fuzzers run them under ASan. They do not synchronise, so TSan never sees them.
$(BUILD)/bin/tandemd $(BUILD)/bin/tandem-worker $(BUILD)/tests/faulty_tandemd: $(PLAIN_KERNELS)

.PHONY: test test-builds fuzz fuzzers threaded-programs
fuzzers: $(FUZZERS)
threaded-programs: $(PROGRAMS) $(THREADED_TESTS) $(BUILD)/tests/reference $(BUILD)/tests/decode

test:
	@scripts/setup.sh test $(BUILD)
	@$(MAKE) --no-print-directory test-builds
	@set -f; scripts/test.sh $(BUILD) $(SUITES)

test-builds: test-programs
	@$(MAKE) $(SANITIZED) test-programs fuzzers
	@$(MAKE) $(THREADED) threaded-programs

fuzz:
	@scripts/setup.sh fuzz
	@$(MAKE) $(SANITIZED) fuzzers
	@set -f; FUZZ_SECONDS=$(FUZZ_SECONDS) scripts/test.sh $(BUILD) $(or $(SUITES),fuzz_*)

$(FUZZERS): $(BUILD)/tests/%: $(BUILD)/obj/tests/fuzz/%.o $(TEST_SUPPORT) $(LIBRARY)
	$(LINK) -fsanitize=fuzzer

# tests/tools/mark_secrets.c steps in at these.
$(BUILD)/tests/mark_secrets: private TD_LDFLAGS += \
	-Wl,--wrap=getrandom,--wrap=td_seed_derive,--wrap=td_random_stream
$(BUILD)/tests/silent_ot: private TD_LDFLAGS += -Wl,--wrap=td_iknp_run

WITNESSED := getrandom SHA256 td_seed_derive td_random_stream td_cpu_secret_new td_bfv_secret_new \
	td_bfv_flood td_reshare td_mask_expand td_slot_mask \
	BN_priv_rand_range td_aes_init td_iknp_run td_ferret_take
test-programs: $(BUILD)/tests/witness_tandemd
$(BUILD)/tests/witness_tandemd: $(BUILD)/obj/tests/faults/witness_tandemd.o \
		$(BUILD)/obj/daemon/main.o $(LIBRARY)
	$(LINK) $(WITNESSED:%=-Wl,--wrap=%)
$(BUILD)/tests/transcript: private TD_LDFLAGS += -Wl,--wrap=getrandom,--wrap=BN_priv_rand_range
