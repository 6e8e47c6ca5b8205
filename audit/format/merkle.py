"""The arithmetic of Merkle trees, as RFC 6962 defines them.

A node is named by its level and its index in that level; the leaves are level 0. A whole subtree
is one whose number of leaves is a power of two.

An inclusion proof shows that a leaf is in a tree. A consistency proof shows that a tree only adds
leaves to an older one. It is for whoever keeps an older seal, and checks a newer one without the
trail.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from hashlib import sha256

HASH_BYTES = 32

# Gives the hash of the node with this level and index.
NodeLookup = Callable[[int, int], bytes]
# Gives the `range_hash` of the leaves from a start up to an end.
RangeLookup = Callable[[int, int], bytes]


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
        """Add a leaf's hash. Returns the level, index and hash of each node that it completes."""
        level, index, completed = 0, self.size, []
        while index % 2:
            hashed = node_hash(self.peaks.pop(), hashed)
            level, index = level + 1, index // 2
            completed.append((level, index, hashed))
        self.peaks.append(hashed)
        self.size += 1
        return completed

    def root(self) -> bytes:
        return _root_of_peaks(self.peaks)

    def packed(self) -> bytes:
        """Return the peaks as the bytes that the constructor takes."""
        return b"".join(self.peaks)


def range_hash(node: NodeLookup, start: int, end: int) -> bytes:
    """Return the root over the leaves from `start` up to `end`, which have to be a subtree."""
    return _root_of_peaks([node(level, index) for level, index in whole_subtrees(start, end)])


def inclusion_proof(subtree: RangeLookup, index: int, size: int) -> list[bytes]:
    """Return the hash of each sibling on the way from a leaf up to the root."""
    siblings = (((index >> level) ^ 1) << level for level in range((size - 1).bit_length()))
    return [
        subtree(start, min(start + (1 << level), size))
        for level, start in enumerate(siblings)
        if start < size
    ]


def consistency_proof(subtree: RangeLookup, old: int, new: int) -> list[bytes]:
    """Return the proof that the tree of `new` leaves extends the tree of `old` leaves."""
    if old in (0, new):
        return []
    # The path up from the last whole subtree of the old tree, which is left out if it is that tree.
    width = _last_subtree_width(old)
    path = inclusion_proof(subtree, old - 1, new)[width.bit_length() - 1 :]
    return path if width == old else [subtree(old - width, old), *path]


def includes(root: bytes, size: int, index: int, hashed: bytes, proof: Sequence[bytes]) -> bool:
    """Whether the proof shows that this hash is the leaf at `index` of the tree."""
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
    width = _last_subtree_width(old)
    path = [old_root, *proof] if width == old else list(proof)
    sides = _sibling_is_left(old - 1, new)[width.bit_length() - 1 :]
    if len(path) != len(sides) + 1:
        return False
    before = after = path[0]
    for is_left, sibling in zip(sides, path[1:], strict=True):
        before = node_hash(sibling, before) if is_left else before
        after = node_hash(sibling, after) if is_left else node_hash(after, sibling)
    return (before, after) == (old_root, new_root)


def _last_subtree_width(size: int) -> int:
    """Return the largest power of two that divides the size."""
    return size & -size


def _sibling_is_left(index: int, size: int) -> list[bool]:
    """Return, for each sibling on the way up from a leaf, whether it is on the left."""
    levels = range((size - 1).bit_length())
    return [bool(index >> n & 1) for n in levels if ((index >> n) ^ 1) << n < size]


def whole_subtrees(start: int, end: int) -> Iterator[tuple[int, int]]:
    """Yield the level and index of the whole subtrees that make up a range, largest first."""
    while start < end:
        level = (end - start).bit_length() - 1
        yield level, start >> level
        start += 1 << level


def _root_of_peaks(peaks: list[bytes]) -> bytes:
    if not peaks:
        return sha256().digest()
    return reduce(lambda right, left: node_hash(left, right), reversed(peaks))
