"""Reading W&B's offline files back."""

import json
import struct
from types import SimpleNamespace

from wandb.proto.wandb_internal_pb2 import Record

BLOCK, HEADER = 32768, 7


def records(path):
    """The file is a LevelDB log: blocks of fragments, each after a checksum, a length and a kind."""
    data, at, pending = path.read_bytes(), HEADER, b""
    while at + HEADER <= len(data):
        if BLOCK - at % BLOCK < HEADER:
            at += BLOCK - at % BLOCK
            continue
        _, length, kind = struct.unpack_from("<IHB", data, at)
        pending += data[at + HEADER : at + HEADER + length]
        at += HEADER + length
        if kind in (1, 4):  # A whole record, or its last fragment.
            yield Record.FromString(pending)
            pending = b""


def values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def offline_runs(folder):
    runs = []
    for path in (folder / "wandb").glob("offline-run-*/*.wandb"):
        own = list(records(path))
        run = next(record.run for record in own if record.HasField("run"))
        runs.append(
            SimpleNamespace(
                run=run,
                config=values(run.config.update),
                history=[values(record.history.item) for record in own if record.HasField("history")],
                summary=values(item for record in own for item in record.summary.update),
                records=own,
            )
        )
    return sorted(runs, key=lambda run: run.config["trial"])
