# Tandem. `make help` lists the targets.
BUILD ?= build
OPTIMISE ?= -O2
SANITIZE ?=
WERROR ?=
CLANG ?= clang
# sudo's PATH often lacks nvcc, and `sudo make install` must not drop the kernels that `make` built.
NVCC ?= $(or $(shell command -v nvcc),$(if $(filter install deb,$(MAKECMDGOALS)),$(wildcard \
	$(firstword $(file <$(BUILD)/cuda.flags)))))
# The kernels need __grid_constant__, which came with CUDA 11.7.
NO_CUDA := no nvcc
NVCC_RELEASE := $(if $(NVCC),$(shell $(NVCC) --version | sed -n 's/.*release \([0-9.]*\).*/\1/p'))
ifneq ($(shell printf '%s\n' 11.7 $(NVCC_RELEASE) | sort -V | head -n 1),11.7)
NO_CUDA := nvcc is $(NVCC_RELEASE), and the kernels need 11.7 or later
override NVCC :=
endif
# Machine code for each generation from Turing on that this nvcc knows, and PTX for later ones.
CUDA_ARCHS ?= $(if $(NVCC),$(shell $(NVCC) --list-gpu-code | sed 's/sm_//' | sort -n | \
	awk '$$1 == 75 || ($$1 > 75 && $$1 % 10 == 0)'))

MAKEFLAGS += --no-builtin-rules $(if $(filter 0,$(MAKELEVEL)),-j$(shell nproc))
.DELETE_ON_ERROR:
.SECONDARY:

PACKAGES := libuv openssl libprotobuf-c libcjson libnghttp2 libpng libjpeg libpcre2-8 libutf8proc \
	sqlite3 yajl zlib
SYSTEM_INCLUDES := $(patsubst -I%,-isystem %,$(shell pkg-config --cflags-only-I $(PACKAGES) \
	2>/dev/null))
TD_CPPFLAGS := -I. -isystem $(BUILD)/gen -D_GNU_SOURCE $(SYSTEM_INCLUDES)
SANITIZER := $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all \
	-fno-omit-frame-pointer)
WARNINGS := -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla -Wformat=2 \
	-Wno-format-nonliteral -Wno-psabi $(if $(WERROR),-Werror)
TD_CFLAGS := -std=gnu11 $(OPTIMISE) -g -pthread -fstack-protector-strong -ffp-contract=off \
	$(WARNINGS) $(SANITIZER)
TD_LDFLAGS := -pthread $(SANITIZER) -Wl,--as-needed -Wl,-z,relro,-z,now
TD_LDLIBS := $(shell pkg-config --libs $(PACKAGES) 2>/dev/null) -lhttp_parser -lm -ldl

# A *.simd.c file is compiled once for each instruction set; base/cpu.c picks one at run time.
ISAS := portable $(if $(filter x86_64-%,$(shell $(CC) -dumpmachine)),avx2 avx512)
ISA_FLAGS_avx2 := -mavx2 -mbmi2 -mpopcnt -maes
ISA_FLAGS_avx512 := $(ISA_FLAGS_avx2) -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512ifma \
	-mvaes

objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(filter-out %.simd.c %/main.c,$(1))) \
	$(foreach isa,$(ISAS),$(patsubst %.simd.c,$(BUILD)/obj/%.$(isa).o,$(filter %.simd.c,$(1))))
# Examples and the MPI plug-in are built by themselves, and absent.c stands in for CUDA code.
SOURCES := $(sort $(shell find base net models he gpu mpc engine daemon client -name example -prune -o \
	-name mpi -prune -o -name '*.c' -print -o -name '*.cu' -print))

PROTOS := $(wildcard proto/*.proto)
GENERATED := $(PROTOS:%.proto=$(BUILD)/gen/%.pb-c.h)
OBJECTS := $(call objects,$(filter-out $(if $(NVCC),%/absent.c) %.cu,$(SOURCES))) \
	$(PROTOS:%.proto=$(BUILD)/obj/%.pb-c.o)

# An instrumented build takes the cryptographic kernels of the build that KERNELS_FROM names.
KERNELS := $(call objects,$(filter base/%.simd.c he/%.simd.c mpc/%.simd.c,$(SOURCES)))
PLAIN_KERNELS := $(if $(KERNELS_FROM),$(KERNELS:$(BUILD)/%=$(KERNELS_FROM)/%))
ifneq ($(and $(KERNELS_FROM),$(filter thread,$(SANITIZE))),)
OBJECTS := $(filter-out $(KERNELS),$(OBJECTS)) $(PLAIN_KERNELS)
endif

ifneq ($(NVCC),)
# A *.degree.cu file is compiled once for each degree of Cheetah's polynomials.
LOG_DEGREES := 12 13
OBJECTS += $(patsubst %.cu,$(BUILD)/obj/%.cu.o,$(filter-out %.degree.cu,$(filter %.cu,$(SOURCES)))) \
	$(foreach log,$(LOG_DEGREES),$(patsubst %.degree.cu,$(BUILD)/obj/%.$(log).cu.o,$(filter \
	%.degree.cu,$(SOURCES))))
CUDA_LIBRARIES := $(shell $(NVCC) --dryrun x.o 2>&1 | sed -n 's/^#\$$ LIBRARIES= *//p')
TD_LDLIBS += $(CUDA_LIBRARIES) -lcudart_static -ldl -lrt
NVCC_FLAGS := -std=c++17 -O3 -I. --threads 0 -Xfatbin -compress-all \
	-Xcompiler -fno-exceptions,-fno-threadsafe-statics,-Wall,-Wextra \
	$(if $(WERROR),-Werror all-warnings -Xcompiler -Werror) \
	$(foreach arch,$(CUDA_ARCHS),-gencode arch=compute_$(arch),code=sm_$(arch)) \
	-gencode arch=compute_$(lastword $(CUDA_ARCHS)),code=compute_$(lastword $(CUDA_ARCHS))
endif

LIBRARY := $(BUILD)/libtandem-internal.a
PROGRAMS := $(BUILD)/bin/tandemd $(BUILD)/bin/tandem $(BUILD)/bin/tandem-worker
TEST_SUPPORT := $(BUILD)/libtest-support.a
TEST_SOURCES := $(wildcard tests/*/test_*.c)
TESTS := $(addprefix $(BUILD)/tests/,$(basename $(notdir $(TEST_SOURCES))))
TOOLS := $(patsubst tests/tools/%.c,$(BUILD)/tests/%,$(wildcard tests/tools/*.c))
BENCHMARKS := $(patsubst tests/bench/%.c,$(BUILD)/tests/%,$(wildcard tests/bench/*.c))

.PHONY: all help programs test-programs demo demo-chat lint format bundle clean FORCE
all: programs
	@echo "Built $(PROGRAMS) $(if $(NVCC),with CUDA for sm $(CUDA_ARCHS),without CUDA: $(NO_CUDA));" \
		"$(if $(MPI),with,without) MPI"

# The fragments in scripts/make/ add their own lines.
HELP := "make|build tandemd, tandem and tandem-worker, with CUDA and MPI if they are found" \
	"make demo|install what is missing, build, and classify some pictures" \
	"make demo-chat|the same, but download a chat model and ask it a question" \
	"make lint|run clang-format, clang-tidy, ruff and mypy, and check the layers" \
	"make format|reformat the code" \
	"make bundle|gather programs, tests and their libraries in $(BUILD)/bundle"
help:
	@printf '%s\n' $(HELP) | awk -F '|' '{ printf "%-15s %s\n", $$1, $$2 }'

programs: $(PROGRAMS)
test-programs: $(PROGRAMS) $(TESTS) $(TOOLS) $(BENCHMARKS)

# These build in a second make, which sees the packages that set-up installed.
demo:
	@scripts/setup.sh build
	@$(MAKE) --no-print-directory all
	@scripts/demo.sh $(BUILD)

demo-chat:
	@scripts/setup.sh chat $(BUILD)
	@$(MAKE) --no-print-directory all
	@scripts/demo.sh $(BUILD) chat

lint format:
	@scripts/setup.sh lint $(BUILD)
	@$(MAKE) --no-print-directory --silent $(GENERATED)
	@CPPFLAGS="$(TD_CPPFLAGS) $(MPI_INCLUDES)" ISA_FLAGS="$(ISA_FLAGS_$(lastword $(ISAS)))" \
		ISA=$(lastword $(ISAS)) scripts/lint.sh $@ $(BUILD)

bundle: test-programs
	@scripts/bundle.sh $(BUILD)

clean:
	rm -rf $(BUILD)

# Rewrites a file when its text differs, so that changed flags or a removed source cause a rebuild.
record = @mkdir -p $(@D); echo '$(1)' | cmp -s - $@ || echo '$(1)' >$@
$(BUILD)/c.flags: FORCE
	@pkg-config --exists $(PACKAGES) && command -v protoc-c >/dev/null || \
		{ echo "Libraries are missing: scripts/setup.sh build installs them." >&2; exit 1; }
	$(call record,$(CC) $(TD_CPPFLAGS) $(CPPFLAGS) $(filter-out -Werror,$(TD_CFLAGS)) $(CFLAGS))
$(BUILD)/cuda.flags: FORCE
	$(call record,$(NVCC) $(CUDA_ARCHS))
$(BUILD)/objects.list: FORCE
	$(call record,$(OBJECTS))

$(BUILD)/gen/proto/%.pb-c.c $(BUILD)/gen/proto/%.pb-c.h: proto/%.proto | $(BUILD)/c.flags
	@mkdir -p $(@D)
	@protoc-c -I. --c_out=$(BUILD)/gen $<

COMPILE = @mkdir -p $(@D); echo "CC   $@"; \
	$(CC) $(TD_CPPFLAGS) $(CPPFLAGS) $(TD_CFLAGS) $(CFLAGS) -MD -MP -c $< -o $@

$(BUILD)/obj/proto/%.pb-c.o: $(BUILD)/gen/proto/%.pb-c.c $(BUILD)/c.flags | $(GENERATED)
	$(COMPILE) -w

$(BUILD)/obj/%.o: %.c $(BUILD)/c.flags | $(GENERATED)
	$(COMPILE)

# The kernels do not branch on data, so a fuzzer's counters would only slow them.
KERNEL_FLAGS := $(if $(findstring fuzzer,$(CFLAGS)),-fno-sanitize=fuzzer-no-link)
define isa_rule
$(BUILD)/obj/%.$(1).o: %.simd.c $(BUILD)/c.flags | $(GENERATED)
	$$(COMPILE) $(if $(SANITIZE),-DTD_SANITIZED,-O3) -DTD_ISA=$(1) $(ISA_FLAGS_$(1)) \
		$(KERNEL_FLAGS)
endef
$(foreach isa,$(ISAS),$(eval $(call isa_rule,$(isa))))

COMPILE_CUDA = @mkdir -p $(@D); echo "NVCC $@"; $(NVCC) $(NVCC_FLAGS) -MMD -MP -c $< -o $@
$(BUILD)/obj/%.cu.o: %.cu $(BUILD)/cuda.flags
	$(COMPILE_CUDA)
define degree_rule
$(BUILD)/obj/%.$(1).cu.o: %.degree.cu $(BUILD)/cuda.flags
	$$(COMPILE_CUDA) -DTD_GPU_LOG_N=$(1)
endef
$(foreach log,$(LOG_DEGREES),$(eval $(call degree_rule,$(log))))

ARCHIVE = @rm -f $@; $(AR) qcs $@ $(filter %.o,$^)
$(LIBRARY): $(OBJECTS) $(BUILD)/objects.list
	$(ARCHIVE)
$(TEST_SUPPORT): $(call objects,$(wildcard tests/support/*.c))
	$(ARCHIVE)

LINK = @mkdir -p $(@D); echo "LINK $@"; \
	$(CC) $(TD_LDFLAGS) $(LDFLAGS) $(filter %.o,$^) $(filter-out %.o,$^) -o $@ $(TD_LDLIBS)
$(BUILD)/bin/tandemd: $(BUILD)/obj/daemon/main.o $(LIBRARY)
	$(LINK)
$(BUILD)/bin/tandem-worker: $(BUILD)/obj/daemon/worker/main.o $(LIBRARY)
	$(LINK)
$(BUILD)/bin/tandem: $(BUILD)/obj/client/main.o $(LIBRARY)
	$(LINK)
define test_rule
$(BUILD)/tests/$(basename $(notdir $(1))): $(BUILD)/obj/$(1:.c=.o) $(TEST_SUPPORT) $(LIBRARY)
	$$(LINK) -lcmocka
endef
$(foreach source,$(TEST_SOURCES),$(eval $(call test_rule,$(source))))
$(TOOLS): $(BUILD)/tests/%: $(BUILD)/obj/tests/tools/%.o $(TEST_SUPPORT) $(LIBRARY)
	$(LINK)
$(BENCHMARKS): $(BUILD)/tests/%: $(BUILD)/obj/tests/bench/%.o $(TEST_SUPPORT) $(LIBRARY)
	$(LINK)

include $(sort $(wildcard scripts/make/*.mk))
-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
