"""What the kernels need to know about the processor that they are compiled for."""

from llvmlite import binding
from numba import config

_features = config.CPU_FEATURES  # type: ignore[attr-defined]
HAS_AVX512 = "+avx512f" in (binding.get_host_cpu_features().flatten() if _features is None else _features)

SLOT_BYTES = 512 if HAS_AVX512 else 256  # eight registers
ACCUMULATOR_BYTES = 1536 if HAS_AVX512 else 256  # what leaves registers for one input and one weight
