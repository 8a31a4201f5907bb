"""No branch or address depends on a secret, by Valgrind: see tests/tools/mark_secrets.c."""

import shutil

import pytest

from programs import run_program

pytestmark = pytest.mark.native
FOUND = 99


def memcheck(build, case, isa):
    if not shutil.which("valgrind"):
        pytest.skip("valgrind is absent")
    program = build / "tests" / "mark_secrets"
    done = run_program("valgrind", "-q", f"--error-exitcode={FOUND}", program, case, isa, code=None)
    if f"no {isa} here" in done.stderr:
        pytest.skip(f"this processor lacks {isa}")
    return done.returncode, done.stderr


# Valgrind cannot run AVX-512.
@pytest.mark.parametrize("isa", ["portable", "avx2"])
@pytest.mark.parametrize(
    "case", ["randomness", "linear", "levelled", "nonlinear", "matrices", "decoder"]
)
def test_secrets_steer_nothing(build, case, isa):
    code, report = memcheck(build, case, isa)
    assert code == 0, report


@pytest.mark.parametrize(
    "case, words",
    [("leak-by-branch", "Conditional jump"), ("leak-by-index", "Use of uninitialised value")],
)
def test_a_leak_is_found(build, case, words):
    code, report = memcheck(build, case, "portable")
    assert code == FOUND
    assert words in report
    assert case.replace("-", "_") in report
