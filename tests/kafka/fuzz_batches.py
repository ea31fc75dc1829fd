"""Feed damaged fetch responses to the batch reader, with Numba's bounds checks on.

Run `python -m tests.kafka.fuzz_batches SECONDS [FIRST_SEED]`. Most damage is given a valid CRC,
so that it reaches the record walk. A failure names its seed.
"""

import faulthandler
import os
import random
import sys
import tempfile
import time
from collections import Counter

EDGES = [b"\x00", b"\x01", b"\x7f", b"\x80", b"\xff", b"\xff" * 4, b"\x7f\xff\xff\xff"]
EDGES += [
    b"\xfe" + b"\xff" * 8 + b"\x01",
    b"\xff" * 11,
    b"\xfe\xff\xff\xff\x0f",
    b"\x80" + bytes(7),
]


def mutate(rng, data, start=0):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 1, 2, 5])):
        at, edge = rng.randint(start, max(start, len(data) - 1)), rng.choice(EDGES)
        match rng.randrange(5):
            case 0 if at < len(data):
                data[at] ^= 1 << rng.randrange(8)
            case 1:
                data[at : at + len(edge)] = edge
            case 2:
                data[at:at] = edge
            case 3:
                del data[at : at + rng.choice([1, 3, 1000])]
            case _:
                data[at : at + 2] = rng.randbytes(2)
    return bytes(data)


def run_case(seed, parser):
    """Damage partition 1 of three, or the whole response. Returns what came of it."""
    from kafka import codec

    from tests.support import record_batches as b

    rng = random.Random(seed)
    logs, truth, ends = [], [], []
    for partition in range(3):
        batches, base = [], 0
        for _ in range(rng.randint(1, 3)):
            values = [
                rng.choice([None, b"", rng.randbytes(9), b"x" * rng.randrange(200)])
                for _ in range(rng.randint(1, 6))
            ]
            keys = [rng.randbytes(rng.randrange(4)) for _ in values]
            headers = rng.choice([[], [("h", b"v")], [("h", None), ("__value_schema_id", b"")]])
            batches.append(
                b.batch(base, values, "none", keys, rng.choice([None, 7]), None, headers)
            )
            pairs = enumerate(zip(keys, values, strict=True), base)
            truth += [(partition, at, b.T0 + at, key, value) for at, (key, value) in pairs]
            base += len(values)
        logs.append(batches)
        ends.append(base)

    target = rng.randrange(len(logs[1]))
    data, name, where = logs[1][target], rng.choice(list(b.CODECS)), rng.randrange(6)
    squeeze = getattr(codec, f"{name}_encode", bytes)
    payload = squeeze(mutate(rng, data[b.HEADER :]) if where < 2 else data[b.HEADER :])
    data = b.with_payload(data, name, mutate(rng, payload) if where == 2 else payload)
    if where == 3:
        data = b.sealed(mutate(rng, data[: b.HEADER]).ljust(b.HEADER) + data[b.HEADER :])
    logs[1][target] = mutate(rng, data) if where == 4 else data
    aborted = [(rng.choice([7, 8]), rng.randrange(9)) for _ in range(rng.choice([0, 0, 3]))]
    parts = [
        b.partition_data(p, b"".join(logs[p]), ends[p], aborted if p == 1 else ()) for p in range(3)
    ]
    version, asked = rng.choice([4, 5, 7, 11, 13, 13]), {0: 0, 1: rng.choice([0, 0, 2]), 2: 0}
    whole = b.response(parts, version)
    if where == 5:
        whole = mutate(rng, whole, start=21)

    result = b.unpack(whole, asked, version, parser=parser)
    if result is None:
        assert where == 5
        return "malformed response"
    found, offsets, refused = result
    for partition in asked:
        read = [row[1] for row in found if row[0] == partition]
        assert read == sorted(set(read))
        assert all(asked[partition] <= at < offsets[partition] for at in read)
    assert all(after > offsets[partition] for partition, _, _, after in refused)
    if where < 5:  # the neighbours are untouched
        assert [row for row in found if row[0] != 1] == [row for row in truth if row[0] != 1]
    if where >= 4:  # with the CRC left as it was, no made-up record gets through
        assert {row[2:] for row in found} <= {row[2:] for row in truth}
    return refused[0][1] if refused else "read"


def main(seconds, seed=0):
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(NUMBA_BOUNDSCHECK="1", NUMBA_CACHE_DIR=cache)
        from monitor.kafka.batches import ResponseParser, warm_up

        warm_up()
        parser, outcomes, deadline = ResponseParser(), Counter(), time.monotonic() + seconds
        while time.monotonic() < deadline or outcomes.total() < 1000:
            if seed % 100 == 0:
                faulthandler.dump_traceback_later(120, exit=True)  # a hang
            try:
                outcomes[run_case(seed, parser)] += 1
            except BaseException as error:
                error.add_note(f"seed {seed}")
                raise
            seed += 1
        print(f"{outcomes.total()} cases passed: {dict(outcomes)}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
