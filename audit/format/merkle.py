"""RFC 6962 trees. A node is named by its level and index; the leaves are level 0.

Consistency proofs are for whoever keeps an older seal, and checks a newer one without the trail.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from hashlib import sha256

HASH_BYTES = 32

Lookup = Callable[[int, int], bytes]


def leaf_hash(leaf: bytes) -> bytes:
    return sha256(b"\x00" + leaf).digest()


def node_hash(left: bytes, right: bytes) -> bytes:
    return sha256(b"\x01" + left + right).digest()


class Frontier:
    """Enough of a tree to add to it: the roots of its whole subtrees, the largest first."""

    def __init__(self, size: int = 0, packed: bytes = b"") -> None:
        self.size = size
        self.peaks = [packed[at : at + HASH_BYTES] for at in range(0, len(packed), HASH_BYTES)]

    def add(self, hashed: bytes) -> list[tuple[int, int, bytes]]:
        """Returns the nodes above the leaf that it completes."""
        level, index, completed = 0, self.size, []
        while index % 2:
            level, index, hashed = level + 1, index // 2, node_hash(self.peaks.pop(), hashed)
            completed.append((level, index, hashed))
        self.peaks.append(hashed)
        self.size += 1
        return completed

    def root(self) -> bytes:
        return _joined(self.peaks)

    def packed(self) -> bytes:
        return b"".join(self.peaks)


def range_hash(node: Lookup, start: int, end: int) -> bytes:
    """The root over leaves from `start` up to `end`, which have to make a subtree."""
    return _joined([node(level, index) for level, index in whole_subtrees(start, end)])


def inclusion_proof(subtree: Callable[[int, int], bytes], index: int, size: int) -> list[bytes]:
    """`subtree` gives a `range_hash`."""
    siblings = (((index >> level) ^ 1) << level for level in range((size - 1).bit_length()))
    return [
        subtree(start, min(start + (1 << level), size))
        for level, start in enumerate(siblings)
        if start < size
    ]


def consistency_proof(subtree: Callable[[int, int], bytes], old: int, new: int) -> list[bytes]:
    if old in (0, new):
        return []
    # The path up from the last whole subtree of the old tree, which is left out if it is that tree.
    width = old & -old
    path = inclusion_proof(subtree, old - 1, new)[width.bit_length() - 1 :]
    return path if width == old else [subtree(old - width, old), *path]


def includes(root: bytes, size: int, index: int, hashed: bytes, proof: Sequence[bytes]) -> bool:
    if not 0 <= index < size or {len(hashed), *map(len, proof)} != {HASH_BYTES}:
        return False
    sides = _sibling_is_left(index, size)
    if len(sides) != len(proof):
        return False
    for is_left, sibling in zip(sides, proof, strict=True):
        hashed = node_hash(sibling, hashed) if is_left else node_hash(hashed, sibling)
    return hashed == root


def extends(new_root: bytes, new: int, old_root: bytes, old: int, proof: Sequence[bytes]) -> bool:
    """Whether the new tree is the old one with leaves added. An empty tree proves nothing."""
    if not 0 < old <= new:
        return False
    if old == new:
        return not proof and old_root == new_root
    width = old & -old
    path = [old_root, *proof] if width == old else list(proof)
    sides = _sibling_is_left(old - 1, new)[width.bit_length() - 1 :]
    if len(path) != len(sides) + 1:
        return False
    before = after = path[0]
    for is_left, sibling in zip(sides, path[1:], strict=True):
        before = node_hash(sibling, before) if is_left else before
        after = node_hash(sibling, after) if is_left else node_hash(after, sibling)
    return (before, after) == (old_root, new_root)


def _sibling_is_left(index: int, size: int) -> list[bool]:
    """For each level on the way up from a leaf at which its ancestor has a sibling."""
    levels = range((size - 1).bit_length())
    return [bool(index >> n & 1) for n in levels if ((index >> n) ^ 1) << n < size]


def whole_subtrees(start: int, end: int) -> Iterator[tuple[int, int]]:
    while start < end:
        level = (end - start).bit_length() - 1
        yield level, start >> level
        start += 1 << level


def _joined(peaks: list[bytes]) -> bytes:
    if not peaks:
        return sha256().digest()
    return reduce(lambda right, left: node_hash(left, right), reversed(peaks))
