"""Checks proofs against published vectors: python -m tests.merkle_vectors FILE

The file holds the test data of transparency-dev/merkle (Apache-2.0).
"""

import json
import sys
from base64 import b64decode
from pathlib import Path

from audit.format.merkle import extends, includes

CHECKS = {
    "inclusion": (includes, ["root", "treeSize", "leafIdx", "leafHash"]),
    "consistency": (extends, ["root2", "size2", "root1", "size1"]),
}


def decoded(value):
    return value if isinstance(value, int) else b64decode(value or "")


def main(path):
    vectors, count = json.loads(Path(path).read_bytes()), 0
    for kind, (holds, names) in CHECKS.items():
        for vector in vectors[kind]:
            proof = [decoded(each) for each in vector["proof"] or []]
            assert holds(*(decoded(vector[n]) for n in names), proof) != vector["wantErr"], vector
            count += 1
    print(f"All {count} vectors agree.")


if __name__ == "__main__":
    main(*sys.argv[1:])
