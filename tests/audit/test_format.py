from datetime import UTC, datetime
from functools import partial
from hashlib import sha256
from uuid import UUID

import pytest

from audit.format import UntrustedKey, merkle
from audit.format.leaves import Record
from audit.format.notes import PublicKey, SealedRoot, Signer

LEAVES = [merkle.leaf_hash(bytes([n])) for n in range(34)]


def by_definition(start, end):
    """RFC 6962, section 2.1."""
    if end - start == 1:
        return LEAVES[start]
    split = start + 2 ** ((end - start - 1).bit_length() - 1)
    return sha256(b"\x01" + by_definition(start, split) + by_definition(split, end)).digest()


def test_every_proof_of_every_small_tree_holds_and_holds_for_nothing_else():
    frontier = merkle.Frontier()
    subtree = partial(merkle.range_hash, lambda level, n: by_definition(n << level, n + 1 << level))
    for size, leaf in enumerate(LEAVES, 1):
        frontier = merkle.Frontier(frontier.size, frontier.packed())
        frontier.add(leaf)
        assert (root := frontier.root()) == by_definition(0, size)
        for index in range(size):
            path = merkle.inclusion_proof(subtree, index, size)
            assert merkle.includes(root, size, index, LEAVES[index], path)
            assert not merkle.includes(root, size, index, LEAVES[index - 1], path)
            old = index + 1
            proof = merkle.consistency_proof(subtree, old, size)
            assert merkle.extends(root, size, by_definition(0, old), old, proof)
            assert not merkle.extends(root, size, LEAVES[-1], old, proof)


def test_a_leaf_is_as_the_docs_define_it():
    at, salt = datetime(2030, 1, 2, 3, 4, 5, tzinfo=UTC), UUID(int=1)
    record = Record(7, at, "system", "a.b", "é", "api", None, "", '{"x": 1}', salt)
    content = (
        '{"id": 7, "at": "2030-01-02T03:04:05.000000Z", "retention": "system", "action": "a.b", '
        '"actor": "\\u00e9", "via": "api", "task": null, "tool": "", "body": {"x": 1}}'
    )
    digest = sha256(bytes(15) + b"\x01" + content.encode()).hexdigest()
    leaf = f"agentops-audit/1\n7\n2030-01-02T03:04:05.000000Z\nsystem\n{digest}\n"
    assert record.hash() == sha256(b"\x00" + leaf.encode()).digest()


def test_a_seal_opens_only_unchanged_and_with_its_key():
    signer = Signer(bytes(32))
    note, key = signer.seal(5, LEAVES[0]), PublicKey.parse(f" {signer.key}\n")
    assert SealedRoot.signed(note, [key]) == SealedRoot(key.name, 5, LEAVES[0])
    for changed, keys in [(note.replace("\n5\n", "\n6\n"), [key]), (note, [Signer(LEAVES[0]).key])]:
        with pytest.raises(UntrustedKey, match="trusted key"):
            SealedRoot.signed(changed, keys)
