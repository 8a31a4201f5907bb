# Shows that the tests of privacy can fail.
FAULTS ?=
HELP += "make mutants|plant each privacy fault, or FAULTS='flood delta', and see a test fail"

.PHONY: mutants
mutants:
	@scripts/setup.sh test $(BUILD)
	@$(BUILD)/venv/bin/python tests/mutants/plant.py $(BUILD) $(FAULTS)
