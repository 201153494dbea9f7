"""Reads damaged copies of a folder's files: `fuzz.py FOLDER COPIES`. Only a ValueError may come."""

import random
import re
import resource
import signal
import sys
import warnings
from collections import Counter
from pathlib import Path

from vicino import io

WORDS = [b"", b"-1", b"0", b"9" * 12, b"9" * 30, b"nan", b"1e999", b'"', b"\0", b"\n", b",", b"#"]


def damaged(data, chance):
    data = bytearray(data)
    for _ in range(chance.choice([1, 1, 2, 5])):
        at, kind = chance.randrange(len(data) + 1), chance.randrange(5)
        if kind == 0:
            data[at : at + 1] = chance.randbytes(1)
        elif kind == 1:
            data[at : at + 4] = chance.choice([bytes(4), b"\xff" * 4, b"\xff\xff\xff\x7f"])
        elif kind == 2:
            del data[at : at + chance.choice([1, 8, 9999])]
        elif kind == 3:
            data[at:at] = data[max(0, at - 30) : at]
        elif words := [word.span() for word in re.finditer(rb"[\w.]+", bytes(data))]:
            data[slice(*chance.choice(words))] = chance.choice(WORDS)
    return data


def main(folder, copies):
    warnings.simplefilter("error", RuntimeWarning)
    resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
    outcomes = Counter()
    for path in sorted(folder.iterdir()):
        clean, chance = path.read_bytes(), random.Random(path.name)
        for _ in range(copies):
            path.write_bytes(damaged(clean, chance))
            signal.alarm(10)
            try:
                scan = io.read(path)
            except ValueError:
                outcomes["refused"] += 1
                continue
            assert scan.features.shape == (len(scan.points), len(scan.names))
            outcomes["read"] += 1
    print(outcomes["read"], outcomes["refused"])


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
