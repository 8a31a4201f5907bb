"""`make mutants` is too slow for every change, but its faults can be kept from going stale."""

import pytest

from faults import FAULTS, planted
from programs import ROOT

pytestmark = pytest.mark.native


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.name)
def test_a_fault_still_applies(fault):
    source = (ROOT / fault.file).read_text()
    assert planted(fault, source) != source and (ROOT / fault.test.split()[0]).is_file()
