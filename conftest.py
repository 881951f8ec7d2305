"""Tests and doctests that need an optional library are not collected without it."""

import os
from importlib.util import find_spec

collect_ignore = []
if find_spec("torch") is None:
    collect_ignore += ["src/sumprod/nn", "tests/nn"]
elif find_spec("triton") is None:
    collect_ignore += ["src/sumprod/nn/backends/fused", "tests/nn/test_fused.py"]
elif not os.path.exists("/dev/nvidiactl"):
    os.environ.setdefault("TRITON_INTERPRET", "1")  # Triton reads this when it is first imported
if find_spec("transformers") is None:
    collect_ignore += ["src/sumprod/nn/generation/guided_logits.py", "tests/nn/test_guide.py"]
    collect_ignore += ["tests/nn/test_language_models.py"]
