"""What a device offers to training, and torch's settings for it."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

import torch

# torch 2.7 has no public way to ask a CPU about bfloat16.
BFLOAT16_CHECKS = ("_is_avx512_bf16_supported", "_is_amx_tile_supported")


def fastest_precision(device: str) -> str:
    """bfloat16 on a CPU that multiplies it natively, which is several times faster. A GPU has TF32."""
    native = any(hasattr(torch.cpu, check) and getattr(torch.cpu, check)() for check in BFLOAT16_CHECKS)
    return "bfloat16" if device == "cpu" and native else "float32"


@lru_cache
def memory_budget(device: torch.device) -> int:
    """The bytes that one stack may use. It decides how work is chunked, and nothing else."""
    return torch.cuda.mem_get_info(device)[0] // 3 if device.type == "cuda" else 1 << 30


@contextmanager
def torch_settings(threads: int) -> Iterator[None]:
    """Limit torch's threads and allow TF32 on a GPU, without changing either for the caller."""
    before = torch.get_num_threads(), torch.backends.cuda.matmul.allow_tf32
    torch.set_num_threads(threads)
    torch.backends.cuda.matmul.allow_tf32 = True
    try:
        yield
    finally:
        torch.set_num_threads(before[0])
        torch.backends.cuda.matmul.allow_tf32 = before[1]
