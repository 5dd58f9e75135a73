"""Each kernel against the plain modules: in float32 through Triton's interpreter, or on a GPU."""

import pytest
import torch
import torch.nn.functional as F
from golden_cases import Case

pytest.importorskip("triton")

from groot_trt_ros.kernels import cross_attention
from groot_trt_ros.kernels.attention import attention
from groot_trt_ros.kernels.cross_attention import project_and_attend
from groot_trt_ros.kernels.gating import silu_gate
from groot_trt_ros.kernels.launch import CONFINED, Gpu
from groot_trt_ros.kernels.matmul import (
    ACTIVATIONS,
    project,
    project_and_activate,
    project_in_parts,
)
from groot_trt_ros.kernels.residual import Residual
from groot_trt_ros.kernels.rotary import rotate_queries_and_keys
from groot_trt_ros.kernels.rows import Rows, converted_for
from groot_trt_ros.kernels.stages import FUSED
from groot_trt_ros.model import layers
from groot_trt_ros.model.quantised import Fp8Linear, Int8Linear
from groot_trt_ros.options import Size
from groot_trt_ros.processing.images import Resize, Window
from groot_trt_ros.runtime import parts
from groot_trt_ros.runtime.resizer import Resizer

ON_GPU = torch.cuda.is_available()
DEVICE, DTYPE, TOLERANCE = ("cuda", torch.float16, 1e-2) if ON_GPU else ("cpu", torch.float32, 2e-5)
PLAIN = layers.Linear(torch.zeros(1, 1))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def random(*shape, scale=1.0):
    return (scale * torch.randn(shape)).to(DEVICE, DTYPE)


def assert_close(found, expected):
    torch.testing.assert_close(found.float(), expected.float(), atol=TOLERANCE, rtol=TOLERANCE)


@pytest.mark.parametrize(
    ("rows", "inputs", "outputs", "bias"),
    [
        (41, 384, 128, True),
        (1, 24, 7, False),
        (64, 330, 600, True),
        (17, 200, 260, True),
        (65, 48, 32, True),
        (155, 256, 200, True),
    ],
)
def test_products(rows, inputs, outputs, bias):
    layer = layers.Linear(
        random(outputs, inputs, scale=inputs**-0.5), random(outputs) if bias else None
    )
    x = random(1, rows + 1, inputs)[:, 1:]
    assert_close(project(layer, Rows(x)), layer(x))
    y = layer(x)
    expected = {"gelu": F.gelu(y, approximate="tanh"), "relu": F.relu(y), "silu": F.silu(y)}
    for name in ACTIVATIONS:
        assert_close(project_and_activate(layer, Rows(x), name, PLAIN).values, expected[name])
    assert_close(project_in_parts(layer, Rows(x)).sum(0), layer(x))


@pytest.mark.parametrize("rows", [40, 2000])
def test_a_bias_from_a_table(rows):
    layer, table, x = layers.Linear(random(48, 20)), random(3, 48), random(1, rows, 20)
    step = torch.tensor([2], dtype=torch.int32, device=DEVICE)
    found = project_and_activate(layer, Rows(x), "silu", PLAIN, (table, step)).values
    assert_close(found, F.silu(layer(x) + table[2]))


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_no_activation_turns_nan_into_a_number(activation):
    layer, x = layers.Linear(random(16, 16)), random(1, 2, 16) * float("nan")
    assert project_and_activate(layer, Rows(x), activation, PLAIN).values.isnan().all()


@pytest.mark.parametrize("processors", [1, 6, 132])
@pytest.mark.parametrize("rows", [41, 90, 140, 155, 190, 256])
def test_products_in_every_shape_of_tile(rows, processors, monkeypatch):
    layer = Int8Linear(layers.Linear(random(200, 320, scale=0.05), random(200)))
    monkeypatch.setitem(CONFINED, layer.weight.device, processors)
    x = random(1, rows, 320) * torch.linspace(0.1, 2, rows, device=DEVICE, dtype=DTYPE)[:, None]
    values, scales = layer.quantise(x.float())
    given = Rows(values.to(torch.int8), scales[..., 0])
    assert_close(project_in_parts(layer, given).sum(0), layer(x))


@pytest.mark.parametrize("width", [24, 1536])
def test_residual_and_norms(width):
    start, first, second = random(2, 3, width) + 2, random(1, 2, 3, width), random(3, 2, 3, width)
    total, x = start + first[0] + second.sum(0), Residual(start)
    assert_close(x.normed_for(PLAIN, None, None, 1e-5).values, F.layer_norm(start, [width]))
    x.add(first)
    x.add(second)
    for norm in (
        layers.LayerNorm(random(width), random(width), 0.1),
        layers.RmsNorm(random(width), 0.1),
    ):
        assert_close(x.through(norm, PLAIN).values, norm(total))
    assert_close(x.value(), total)


def test_a_large_mean_does_not_swamp_a_norms_variance():
    start, added = torch.randn(3, 1536, device=DEVICE), torch.full((1, 3, 1536), 1e3, device=DEVICE)
    x = Residual(start)
    x.add(added)
    found = x.normed_for(PLAIN, None, None, 1e-5).values
    assert relative_error(found, F.layer_norm(start, [1536])) < 1e-3


@pytest.mark.parametrize(
    ("rows", "keys", "heads", "key_heads", "size", "mask"),
    [
        (41, 41, 2, 2, 48, None),
        (41, 200, 2, 2, 48, "padding"),
        (150, 150, 4, 2, 128, "causal"),
        (3, 5, 3, 1, 8, "padding"),
    ],
)
def test_attention(rows, keys, heads, key_heads, size, mask):
    query = random(2, rows, heads + 1, size, scale=2)[:, :, 1:]
    key, value = random(2, keys, 2, key_heads, size).unbind(2)
    bias = None
    if mask == "padding":
        bias = torch.zeros(2, keys, device=DEVICE, dtype=DTYPE)
        bias[1, keys // 2 :] = layers.MASKED
    arguments = (query, key, value, bias, mask == "causal")
    assert_close(attention(*arguments), layers.attention(*arguments))


@pytest.mark.parametrize("processors", [4, 132], ids=["apart", "together"])
@pytest.mark.parametrize(
    ("rows", "keys", "size", "kind"),
    [(41, 30, 48, None), (5, 128, 16, None), (17, 7, 64, Int8Linear), (3, 9, 8, Fp8Linear)],
)
def test_queries_and_their_attention(rows, keys, size, kind, processors, monkeypatch):
    if kind is Fp8Linear and ON_GPU and torch.cuda.get_device_capability() < (8, 9):
        pytest.skip("this GPU has no FP8")
    monkeypatch.setattr(cross_attention, "describe", lambda _: Gpu(processors, 227 << 10, ON_GPU))
    if processors == 132:
        monkeypatch.delattr(cross_attention, "attention")
    layer = layers.Linear(random(3 * size, 320, scale=0.1), random(3 * size))
    x, memory = random(2, rows, 320), random(2, keys, 12 * size)[..., 6 * size :]
    given, bias = Rows(x), torch.zeros(2, keys, device=DEVICE, dtype=DTYPE)
    bias[1, keys // 2 :] = layers.MASKED
    if kind:
        layer = kind(layer)
        values, scales = layer.quantise(x.float())
        given = Rows(values.to(layer.storage), scales[..., 0])
    heads = [part.unflatten(-1, (3, size)) for part in (layer(x), *memory.chunk(2, -1))]
    for key_bias in (None, bias):
        found = project_and_attend(layer, given, 3, memory, key_bias)
        assert_close(found, layers.attention(*heads, key_bias))


@pytest.mark.parametrize(
    ("heads", "size", "normed"), [([2, 2, 2], 16, False), ([4, 1, 1], 24, True)]
)
def test_rotary_positions(heads, size, normed):
    qkv, table = random(2, 5, sum(heads) * size), layers.rotary_table(random(5, size // 2))
    norms = tuple(layers.RmsNorm(random(size), 0.1) for _ in "qk") if normed else None
    query, key, value = qkv.unflatten(-1, (-1, size)).split(heads, dim=2)
    if norms:
        query, key = norms[0](query), norms[1](key)
    expected = layers.rotate(query, table), layers.rotate(key, table), value
    for ours, plain in zip(
        rotate_queries_and_keys(qkv, heads, table, norms), expected, strict=True
    ):
        assert_close(ours, plain)


def test_gating():
    gate, up = random(2, 3, 1100, scale=3), random(2, 3, 1100)
    assert_close(silu_gate(torch.cat([gate, up], dim=-1)).values, F.silu(gate) * up)


@pytest.mark.cuda
@pytest.mark.parametrize(("rows", "width"), [(41, 1536), (200, 200), (3, 24)])
@pytest.mark.parametrize("outlier", [1, 300])
def test_fp8_only_rounds_whatever_the_range(rows, width, outlier):
    if torch.cuda.get_device_capability() < (8, 9):
        pytest.skip("this GPU has no FP8")

    def rounded(values, scales, exact):
        """To three bits of mantissa, beyond the error of a 16-bit product."""
        found, exact = values.float() * scales[..., None], exact.float()
        slack = 0.005 * exact.abs().amax(-1, keepdim=True)
        assert ((found - exact).abs() <= exact.abs() / 16 + slack).all()
        return found

    x, norm = random(1, rows, width), layers.LayerNorm(random(width), random(width), 1e-5)
    norm.weight[5] = outlier
    plain = layers.Linear(random(4 * width, width, scale=0.01), random(4 * width, scale=0.1))
    layer = Fp8Linear(plain)
    weight = rounded(layer.weight, layer.scales, plain.weight)
    normed = Residual(x).through(norm, layer)
    product = F.linear(rounded(*normed, norm(x)), weight, plain.bias.float())
    assert (project_in_parts(layer, normed).sum(0) - product).norm() < 0.005 * product.norm()
    rounded(
        *project_and_activate(layer, normed, "gelu", layer), F.gelu(product, approximate="tanh")
    )
    rounded(*Residual(x).normed_for(layer, None, None, 1e-5), F.layer_norm(x, [width]))
    gate, up = product.chunk(2, -1)
    rounded(*silu_gate(product, layer), F.silu(gate) * up)


def relative_error(found, expected):
    return ((found.float() - expected.float()).norm() / expected.float().norm()).item()


@pytest.mark.parametrize(("rows", "width"), [(5, 1536), (70, 96), (3, 24)])
def test_int8_computes_its_plain_definition(rows, width):
    up = Int8Linear(layers.Linear(random(128, width, scale=width**-0.5), random(128)))
    down = Int8Linear(layers.Linear(random(width, 128, scale=0.1)))
    x, norm = random(1, rows, width), layers.LayerNorm(random(width), random(width), 1e-5)
    x[..., 5] *= 30

    def assert_quantises(found, exact, layer):
        values, scales = layer.quantise(exact.float())
        assert (found.values - values).abs().max() <= 1  # A tie may round either way.
        assert (found.values != values).float().mean() < (0.05 if ON_GPU else 0.002)
        assert relative_error(found.scales, scales[..., 0]) < TOLERANCE / 10

    assert_quantises(converted_for(up, x), x, up)
    assert_quantises(Residual(x).through(norm, up), norm(x), up)
    gate, linear = random(2, 1, rows, 128)
    gated = silu_gate(torch.cat([gate, linear], -1), down)
    assert_quantises(gated, F.silu(gate.float()) * linear, down)

    values, scales = up.quantise(x.float())
    given = Rows(values.to(torch.int8), scales[..., 0])
    assert relative_error(project_in_parts(up, given).sum(0), up(x)) < TOLERANCE / 10
    assert_quantises(
        project_and_activate(up, given, "gelu", down), F.gelu(up(x), approximate="tanh"), down
    )


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("bad", [float("nan"), float("inf")])
def test_int8_does_not_turn_a_broken_row_into_numbers(bad):
    layer, x = Int8Linear(layers.Linear(random(16, 128))), random(1, 3, 128)
    x[0, 1, 7], x[0, 2] = bad, 0
    for product in (project(layer, converted_for(layer, x))[0], layer(x)[0]):
        assert product[0].isfinite().all() and not product[1].isfinite().any()
        assert not product[2].any()


@pytest.mark.skipif(ON_GPU, reason="test_cuda.py runs every case through the compiled kernels")
@pytest.mark.slow
def test_a_golden_case_through_the_fused_stages(monkeypatch):
    monkeypatch.setattr(parts, "MODULES", parts.MODULES | FUSED)
    monkeypatch.setattr(cross_attention, "describe", lambda _: Gpu(132, 227 << 10, False))
    case = Case("humanoid")
    policy = case.load()
    assert isinstance(policy._pipeline.parts.modules["dit_step"], FUSED["dit_step"])
    case.assert_matches(policy)


@pytest.mark.parametrize(
    "steps",
    [
        [Resize("area", Size(13, 7))],
        [Resize("bicubic", Size(100, 23))],
        [Window(3, 2, Size(30, 15)), Resize("bilinear", Size(9, 6))],
        [Window(-2, -5, Size(44, 30))],
    ],
    ids=["smaller", "larger", "cropped", "letterboxed"],
)
def test_resize(steps):
    frames = torch.randint(0, 256, (2, 1, 19, 41, 3), dtype=torch.uint8, device=DEVICE)
    plain, fused = (Resizer(steps, Size(41, 19), DEVICE, fused)(frames) for fused in (False, True))
    difference = (plain - fused).abs()
    assert difference.max() <= 1 and difference.mean() < 0.01  # Ties may round either way.
