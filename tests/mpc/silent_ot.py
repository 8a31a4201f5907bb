"""Silent OT once more, from docs/protocol.md, with both parties' secrets in one place.

It shares no code with mpc/ot/. A block is two 64-bit words, low first, and arrays of blocks have an
axis for the four instances before that one.
"""

from functools import cache

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

INSTANCES, COLUMN_WEIGHT, RUN = 4, 10, 512
BATCH_COLUMNS, BATCH_BLOCKS = 512, 896


def aes(key, blocks):
    encryptor = Cipher(algorithms.AES(key.tobytes()), modes.ECB()).encryptor()
    return np.frombuffer(encryptor.update(blocks.tobytes()), "<u8").reshape(blocks.shape)


def counters(first, count):
    return np.stack([np.arange(first, first + count, dtype="<u8"), np.zeros(count, "<u8")], -1)


def nth_key(source, n):
    return aes(source, counters(n, 1))[0]


def tree_hash(key, x):
    sigma = np.stack([x[..., 1], x[..., 0] ^ x[..., 1]], -1)
    return aes(key, sigma) ^ sigma


def pad_hash(key, x, first_tweak):
    once = aes(key, x)
    return (aes(key, once ^ counters(first_tweak, len(x))) ^ once)[:, 0]


def columns(key, log_k, first, count):
    """The table entries that each of these leaves takes."""
    batches = count // BATCH_COLUMNS
    random = aes(key, counters(first // BATCH_COLUMNS * BATCH_BLOCKS, batches * BATCH_BLOCKS))
    low, high = np.moveaxis(random.view("<u4").reshape(batches, -1, 2), -1, 0)
    entries = np.concatenate([low, high, low >> 21 | high >> 21 << 11], 1) % (1 << log_k)
    return entries[:, : BATCH_COLUMNS * COLUMN_WEIGHT].reshape(count, COLUMN_WEIGHT)


class Ferret:
    """One direction of one lane. Correlated OTs are (the sender's blocks, the choice bits)."""

    def __init__(self, lpn_set, keys, delta, base):
        self.trees, self.log_k, self.depth = lpn_set
        self.tree_source, self.matrix_key, self.hash_source = keys
        self.delta, self.first_base, self.width = delta, base, 1 << self.depth
        self.kept = -(-((1 << self.log_k) + self.trees * self.depth) // self.width)
        self.base = cache(self._base)

    def _base(self, round_number):
        if round_number == 0:
            return self.first_base
        return self.outputs((round_number - 1) * self.trees, self.kept)

    def grow(self, tree):
        """Its leaves, what the sender says of it, and each instance's noisy leaf."""
        start = (1 << self.log_k) + tree % self.trees * self.depth
        blocks, choices = (x[start : start + self.depth] for x in self.base(tree // self.trees))
        key, nodes, said = nth_key(self.tree_source, tree), [blocks[0], blocks[0] ^ self.delta], []
        for level in range(1, self.depth):
            left = tree_hash(key, np.array(nodes))
            said.append(np.bitwise_xor.reduce(left) ^ blocks[level])
            nodes = np.concatenate([left, left ^ nodes])
        return nodes, np.array(said), (1 << np.arange(self.depth)) @ (1 - choices.astype(int))

    def encode(self, tree):
        leaves, _, noisy = self.grow(tree)
        leaves[..., 0] &= ~np.uint64(1)
        noise = np.uint8(np.arange(self.width)[:, None] == noisy)
        entries = columns(self.matrix_key, self.log_k, tree * self.width, self.width)
        table, secret = self.base(tree // self.trees)
        return (
            leaves ^ np.bitwise_xor.reduce(table[entries.T]),
            noise ^ np.bitwise_xor.reduce(secret[entries.T]),
        )

    def outputs(self, first_tree, count):
        trees = map(self.encode, range(first_tree, first_tree + count))
        return tuple(map(np.concatenate, zip(*trees, strict=True)))

    def tree_of(self, run, spent_trees):
        """Where a run's OTs come from, once forks have taken `spent_trees`."""
        useful, within = divmod(run * RUN // INSTANCES, self.width)
        round_number, at = divmod(useful + spent_trees, self.trees - self.kept)
        return round_number * self.trees + self.kept + at, within

    def pads(self, run, spent_trees):
        """Both of the sender's pads for each OT of a run, and the receiver's choices."""
        tree, at = self.tree_of(run, spent_trees)
        blocks, choices = (x[at : at + RUN // INSTANCES] for x in self.encode(tree))
        key, x = nth_key(self.hash_source, run), blocks.reshape(RUN, 2)
        return np.array([pad_hash(key, y, run * RUN) for y in (x, x ^ self.delta)]), choices.ravel()
