"""Every kernel of a full-size call compiles for GPUs that are not here, and fits their memory."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("triton")

ROOT = Path(__file__).parents[2]
# Compute capability, processors, and the most shared memory of one block in KB.
GPUS = {
    "A100": (80, 108, 163),
    "AGX Orin": (87, 16, 163),
    "RTX 4090": (89, 128, 99),
    "H100": (90, 132, 227),
    "Thor": (110, 20, 227),
    "RTX 5090": (120, 170, 99),
}
CASES = [
    pytest.param(gpu, name, marks=() if (gpu, name) == ("AGX Orin", "int8") else pytest.mark.slow)
    for gpu in GPUS
    for name in ("bf16", "int8", "fp8")
    if name != "fp8" or GPUS[gpu][0] >= 89
]


@pytest.mark.parametrize(("gpu", "precision"), CASES)
def test_the_kernels_compile_and_fit(gpu, precision):
    capability, processors, kilobytes = GPUS[gpu]
    arguments = map(str, (capability, processors, kilobytes << 10, precision))
    result = subprocess.run(
        [sys.executable, ROOT / "test/support/compile_ahead.py", *arguments],
        env=os.environ | {"TRITON_INTERPRET": "0", "PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr[-3000:]
    needs = json.loads(result.stdout)
    kernels = {"_add_and_norm", "_attention", "_matmul", "_resize", "_rotate", "_silu_gate"}
    kernels |= {"_convert"} if precision != "bf16" else set()
    assert needs.keys() == kernels | ({"_project_and_attend"} if gpu in ("A100", "H100") else set())
    assert max(needs.values()) <= kilobytes << 10, needs
