"""The plain definitions of the 8-bit formats."""

import numpy as np
import pytest
import torch
from golden_cases import Case

from groot_trt_ros.model.layers import Linear
from groot_trt_ros.model.quantised import FORMATS, Int8Linear, QuantisedLinear


def relative_error(found, exact):
    return ((found - exact).norm() / exact.norm()).item()


@pytest.mark.parametrize("width", [256, 96, 7])
def test_int8_is_near_the_exact_product_at_any_width(width):
    torch.manual_seed(0)
    layer, x = Linear(torch.randn(64, width), torch.randn(64)), torch.randn(2, 9, width)
    assert 0.001 < relative_error(Int8Linear(layer)(x), layer(x)) < 0.015


def test_int8_keeps_small_inputs_beside_an_outlier():
    torch.manual_seed(0)
    layer, x = Linear(torch.randn(64, 256)), torch.randn(9, 256)
    x[:, 3], layer.weight[:, 3] = 300, 0.01
    step = x.abs().amax(-1, keepdim=True) / 127
    assert relative_error(layer((x / step).round() * step), layer(x)) > 0.5
    assert relative_error(Int8Linear(layer)(x), layer(x)) < 0.03


@pytest.mark.parametrize(("precision", "most_rms"), [("int8", 0.015), ("fp8", 0.05)])
def test_a_cpu_runs_each_format_in_the_layers_that_it_suits(precision, most_rms):
    case = Case("so100")
    policy = case.load(precision=precision)
    chunk = case.run(policy)[1]["action_pred"]
    assert case.error(chunk)[0] < most_rms
    assert not np.array_equal(chunk, case.run(case.load(precision="bf16"))[1]["action_pred"])

    found = {
        path: type(layer)
        for name, module in policy._pipeline.parts.modules.items()
        for path, layer in module.named_modules(prefix=name)
        if isinstance(layer, QuantisedLinear)
    }
    assert not found.keys() & {"vit.blocks.0.qkv", "vit.blocks.1.out", "dit_step.blocks.0.out"}
    assert not [path for path in found if "coder" in path or "merger" in path]
    for path in ("qkv", "out", "gate_up", "down"):
        assert found[f"llm.layers.0.{path}"] is Int8Linear
    for path in ("qkv", "feed_forward.up", "feed_forward.down"):
        assert found[f"vit.blocks.1.{path}"] is Int8Linear
    for path in ("project", "feed_forward.up", "feed_forward.down"):
        assert found[f"dit_step.blocks.0.{path}"] is FORMATS[precision]
