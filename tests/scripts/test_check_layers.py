"""The lint rule on includes finds what it should."""

import sys

import pytest

from programs import ROOT, run_program

pytestmark = pytest.mark.native


def check(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return run_program(sys.executable, ROOT / "scripts" / "check_layers.py", folder, code=None)


@pytest.mark.parametrize(
    "name, included",
    [("engine/a.c", '"daemon/config.h"'), ("engine/x/a.h", "<uv.h>"), ("he/a.cu", '"mpc/party.h"')],
)
def test_an_include_that_points_up_is_named(tmp_path, name, included):
    assert check(tmp_path, {"daemon/a.c": '#include "engine/run.h"\n'}).returncode == 0
    done = check(tmp_path, {name: f"#include {included}\n"})
    assert (done.returncode, done.stderr) == (1, f"{name} must not include {included[1:-1]}\n")


def test_a_crowded_folder_is_named(tmp_path):
    files = {f"net/unit{i}.{kind}": "" for i in range(24) for kind in ("h", "simd.c")}
    assert check(tmp_path, files).returncode == 0
    assert "net has 25 units" in check(tmp_path, {"net/more.c": ""}).stderr
