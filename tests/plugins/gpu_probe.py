"""A product that reports what its process sees of the rehearsal device. Its size k chooses what else it does."""

import json
import os
from pathlib import Path

import torch

from registry import implementation

CONVOLVES, BRINGS_A_VISITOR = 9, 10
VISIT_CALLS = 20


@implementation("gemm", name="probe", target=os.environ.get("FARM_REHEARSAL", "cuda"))
def build(signature, target):
    folder, calls = Path(os.environ["PROBE_FOLDER"]), []
    visitor = folder / "driver/0-1"  # Process 1 is always alive.
    databases = Path(os.environ["MIOPEN_USER_DB_PATH"])
    tunableop = Path(os.environ["PYTORCH_TUNABLEOP_FILENAME"] % 0)
    report = {
        "cpus": sorted(os.sched_getaffinity(0)),
        "databases": "".join(file.read_text() for file in databases.glob("*.ufdb.txt")),
        "tunableop": tunableop.read_text() if tunableop.exists() else None,
        "kernel_cache": os.environ["MIOPEN_CUSTOM_CACHE_DIR"],
        "memory_fraction": torch.cuda.get_per_process_memory_fraction(),
    }
    if signature.k == CONVOLVES:
        torch.conv2d(torch.ones(1, 2, 4, 4, device="cuda"), torch.ones(2, 2, 3, 3, device="cuda"))
        torch.empty(100 << 20, dtype=torch.uint8, device="cuda")  # The allocator keeps this block.

    def gemm(a, b):
        calls.append(None)
        if signature.k == BRINGS_A_VISITOR and len(calls) in (1, VISIT_CALLS):
            visitor.touch() if len(calls) == 1 else visitor.unlink()
        report["cached_bytes"] = torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
        (folder / f"{os.getpid()}.json").write_text(json.dumps(report))
        return a @ b

    return gemm
