"""Trees, the LPN encoding and the hash of mpc/ot/, against a second implementation.

Correlated OTs stay correlated under a weak matrix, a stuck counter or a reused base. These do not.
"""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from programs import run_program
from silent_ot import INSTANCES, RUN, Ferret

pytestmark = pytest.mark.native

# Trees, log k and depth of emp-ot's ferret_b9 and ferret_b10.
LPN_SETS = [(2400, 16, 9), (2800, 17, 10)]
FORKS, STRIDE = 2, 997
# Of setting up. The base OTs and IKNP take the three between the first two.
KEYS, FORKED_KEYS, FORKED_TREES = "flight-0", "flight-4", "flight-5"


@pytest.mark.parametrize("number, isa", [(0, "portable"), (0, "best"), (1, "best")])
def test_every_lane_gives_the_known_answers_into_its_second_round(build, tmp_path, number, isa):
    trees, _, depth = lpn_set = LPN_SETS[number]
    runs = (trees << depth) * INSTANCES // RUN + STRIDE
    run_program(build / "tests" / "silent_ot", number, isa, runs, STRIDE, cwd=tmp_path)

    def read(name, *shape):
        return np.fromfile(tmp_path / name, "<u8").reshape(*shape)

    delta = read("delta", 2)
    choices = np.uint8(read("received", -1, INSTANCES, 2)[..., 0] & 1)
    parent = Ferret(lpn_set, read(KEYS, 3, 2), delta, (read("sent", -1, INSTANCES, 2), choices))
    kept = parent.kept
    children = [
        Ferret(lpn_set, keys, delta, parent.outputs((1 + i) * kept, kept))
        for i, keys in enumerate(read(FORKED_KEYS, FORKS, 3, 2))
    ]

    # The parent's kept trees; then for each child, the trees of its base and its own kept ones.
    said = read(FORKED_TREES, 1 + 2 * FORKS, kept, depth - 1, INSTANCES, 2)
    for at in (0, kept - 1):
        assert_array_equal(said[0, at], parent.grow(at)[1])
        for i, child in enumerate(children):
            assert_array_equal(said[1 + 2 * i, at], parent.grow((1 + i) * kept + at)[1])
            assert_array_equal(said[2 + 2 * i, at], child.grow(at)[1])

    for lane, ferret in enumerate([parent, *children]):
        spent = FORKS * kept if ferret is parent else 0
        said = read(f"messages-{lane}", -1, depth - 1, INSTANCES, 2)
        sender, receiver = (read(f"{side}-{lane}", -1, 2, RUN) for side in ("sender", "receiver"))
        for i, run in enumerate(range(0, runs, STRIDE)):
            tree = ferret.tree_of(run, spent)[0]
            pads, choices = ferret.pads(run, spent)
            assert_array_equal(said[tree - kept - spent], ferret.grow(tree)[1])
            assert_array_equal(sender[i], pads)
            assert_array_equal(receiver[i], [np.where(choices, pads[1], pads[0]), choices])
        assert tree > trees
