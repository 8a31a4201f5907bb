# MPI is in a plug-in that is loaded only under a launcher, so nothing else links to it. MPI names
# its package for pkg-config; `make MPI=` leaves it out.
MPI ?= $(shell pkg-config --exists ompi-c && echo ompi-c)
MPI_INCLUDES = $(if $(MPI),$(patsubst -I%,-isystem %,$(shell pkg-config --cflags-only-I $(MPI))))
MPI_PLUGIN := $(BUILD)/lib/tandem/mpi.so

ifneq ($(MPI),)
programs test-programs threaded-programs: $(MPI_PLUGIN)
$(MPI_PLUGIN): engine/cluster/mpi/plugin.c engine/cluster/transport.h $(BUILD)/c.flags
	@mkdir -p $(@D); echo "LINK $@"; $(CC) $(TD_CPPFLAGS) $(CPPFLAGS) $(MPI_INCLUDES) -std=gnu11 \
		$(OPTIMISE) $(WARNINGS) -fPIC -shared -Wl,-z,relro,-z,now $(LDFLAGS) $< -o $@ \
		$(shell pkg-config --libs $(MPI))
endif

HELP += "make bench-cluster|time a model owner with and without workers; needs root"
.PHONY: bench-cluster
bench-cluster: all $(BUILD)/tests/reference $(BUILD)/tests/bench_levelled
	@scripts/setup.sh test $(BUILD)
	@PYTHONPATH=tests/support $(BUILD)/venv/bin/python tests/bench/bench_cluster.py --build $(BUILD)
