# The service under faults. `make test` runs short versions of the same tests.
HELP += "make soak|kill the daemons 100 times, then run 10,000 jobs from 32 callers"

.PHONY: soak
soak:
	@scripts/setup.sh test $(BUILD)
	@$(MAKE) --no-print-directory programs $(BUILD)/tests/faulty_tandemd
	@TANDEM_SOAK=1 TANDEM_BUILD=$(BUILD) $(BUILD)/venv/bin/python -m pytest -s tests/system/test_service_soak.py

FAULT_POINTS := td_gpu_count td_backend_cuda_new td_backend_cpu_new td_control_send \
	td_plan_new getaddrinfo
test-programs threaded-programs: $(BUILD)/tests/faulty_tandemd
$(BUILD)/tests/faulty_tandemd: $(BUILD)/obj/tests/faults/faulty_tandemd.o \
		$(BUILD)/obj/daemon/main.o $(LIBRARY)
	$(LINK) $(FAULT_POINTS:%=-Wl,--wrap=%)

$(BUILD)/tests/fuzz_config: private TD_LDFLAGS += -Wl,--wrap=td_file_read
$(BUILD)/tests/fuzz_control: private TD_LDFLAGS += -Wl,--wrap=td_pipeline_check
$(BUILD)/tests/test_peer_sharing: private TD_LDFLAGS += -Wl,--wrap=clock_gettime
