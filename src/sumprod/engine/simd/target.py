"""What the kernels need to know about the processor that they are compiled for."""

from typing import Any

import numba
from llvmlite import binding


def _has_avx512(config: Any) -> bool:
    """Return whether Numba will use AVX-512. Asking LLVM for instructions that it may not use aborts the process."""
    if config.CPU_FEATURES is not None:
        return "+avx512f" in config.CPU_FEATURES
    return bool(config.ENABLE_AVX) and "+avx512f" in binding.get_host_cpu_features().flatten()


HAS_AVX512 = _has_avx512(numba.config)

SLOT_BYTES = 512 if HAS_AVX512 else 256  # eight registers
ACCUMULATOR_BYTES = 1536 if HAS_AVX512 else 256  # what leaves registers for one input and one weight
