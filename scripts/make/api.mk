# The descriptors that gRPC reflection serves.
REFLECTED := $(patsubst %,proto/%.proto,inference tandem health reflection reflection_alpha)

$(BUILD)/gen/descriptors.c: $(REFLECTED) | $(BUILD)/c.flags
	@mkdir -p $(@D)
	@protoc-c -I. --include_imports --descriptor_set_out=$(@:.c=.pb) $(REFLECTED)
	@{ echo '#include <stddef.h>'; echo 'const unsigned char td_api_descriptors[] = {'; \
		od -An -v -tu1 $(@:.c=.pb) | sed 's/[0-9][0-9]*/&,/g'; echo '};'; \
		echo 'const size_t td_api_descriptor_bytes = sizeof td_api_descriptors;'; } >$@
$(BUILD)/obj/proto/descriptors.o: $(BUILD)/gen/descriptors.c $(BUILD)/c.flags
	$(COMPILE)
$(LIBRARY): $(BUILD)/obj/proto/descriptors.o

# The C client library, from objects of its own that hide all but what tandem.h declares.
SONAME := libtandem.so.1
SHARED_SOURCES := $(addprefix client/library/,tandem remote remote_job array) \
	$(addprefix net/,grpc/client grpc/tls grpc/wire grpc/http2 tls/pem message buffer socket address) \
	$(addprefix base/,status memory file element half utf8) proto/inference.pb-c proto/tandem.pb-c
SHARED_LDLIBS := $(shell pkg-config --libs openssl libprotobuf-c libnghttp2 2>/dev/null) -lm
HELP += "make library|build the C client library, $(BUILD)/lib/$(SONAME)"

.PHONY: library
library: $(BUILD)/lib/libtandem.so
all: library
test-programs: $(BUILD)/tests/library_example

$(BUILD)/obj/shared/proto/%.o: $(BUILD)/gen/proto/%.c $(BUILD)/c.flags | $(GENERATED)
	$(COMPILE) -fPIC -fvisibility=hidden -w
$(BUILD)/obj/shared/%.o: %.c $(BUILD)/c.flags | $(GENERATED)
	$(COMPILE) -fPIC -fvisibility=hidden

# A sanitizer's runtime comes with the program.
$(BUILD)/lib/$(SONAME): $(SHARED_SOURCES:%=$(BUILD)/obj/shared/%.o)
	@mkdir -p $(@D); echo "LINK $@"; $(CC) -shared -Wl,-soname,$(SONAME) $(TD_LDFLAGS) $(LDFLAGS) \
		$(if $(SANITIZE),,-z defs) $^ -o $@ $(SHARED_LDLIBS)
$(BUILD)/lib/libtandem.so: $(BUILD)/lib/$(SONAME)
	@ln -sf $(SONAME) $@

# It sees only what a user's program does.
$(BUILD)/tests/library_example: client/library/example/infer.c $(BUILD)/lib/libtandem.so
	@mkdir -p $(@D); echo "LINK $@"; $(CC) -Iclient/library $(TD_CFLAGS) -std=c99 -pedantic $(CFLAGS) \
		$(TD_LDFLAGS) $(LDFLAGS) $< -o $@ -L$(BUILD)/lib -ltandem -Wl,-rpath,'$$ORIGIN/../lib'
