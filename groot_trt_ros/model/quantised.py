"""Layers with 8-bit weights and inputs, in plain PyTorch. The kernels compute the same, fast.

Neither format needs calibration: an input's scale is found for each row as it passes.
`tools/measure_formats.py` measures both on trained models, and so chose the layers that each suits.
"""

import math
import re
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from groot_trt_ros.model.layers import Linear, constant

FP8_TOP = 400.0  # FP8's largest value is 448, which leaves room for rounding.
INT8_TOP = 127.0
ROTATED = 64  # how many neighbouring values INT8's rotation mixes
TINY = 1e-20  # keeps the scale of a row of zeros above zero

# The layers that take 8 bits. Joined layers go by the name of the first.
_OF_THE_HEAD = r"(to_q|ff\.net\.0\.proj|ff\.net\.2)$"
# A vision model's first block and attention outputs would cause half of its error.
_OF_THE_BACKBONE = r"((q|o|gate|down)_proj|visual\.blocks\.[1-9]\d*\.(attn\.qkv|mlp\.linear_fc\d))$"


class QuantisedLinear(Linear):
    """A layer with 8-bit weights and a scale for each output."""

    storage: ClassVar[torch.dtype]

    def __init__(self, layer: Linear, values: Tensor, scales: Tensor) -> None:
        super().__init__(values.to(self.storage), layer.bias)
        self.scales, self.result_type = constant(scales[:, 0]), layer.weight.dtype

    def quantise(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Split float32 rows into values that `storage` can hold, and a scale for each row."""
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        values, scales = self.quantise(x.float())
        product = F.linear(values.float(), self.weight.float()) * scales * self.scales
        return (product if self.bias is None else product + self.bias).to(self.result_type)


class Fp8Linear(QuantisedLinear):
    """FP8, with scales that cannot overflow.

    It is floating point, so a tighter scale would gain nothing. A row is scaled by its length,
    which no entry exceeds. Where a kernel sees only a part of a product's row, it uses a bound on
    the entries: the input's length times the longest weight row's, plus the largest bias.
    """

    storage = torch.float8_e4m3fn

    def __init__(self, layer: Linear) -> None:
        weight = layer.weight.float()
        scales = _largest(weight) / FP8_TOP
        super().__init__(layer, weight / scales, scales)
        largest_bias = 0.0 if layer.bias is None else layer.bias.abs().max().item()
        # That bound as a scale: the input's scale times the first, plus the second.
        self.scale_bound = weight.norm(dim=1).max().item(), largest_bias / FP8_TOP + TINY

    def quantise(self, x: Tensor) -> tuple[Tensor, Tensor]:
        scales = x.norm(dim=-1, keepdim=True) / FP8_TOP + TINY
        return (x / scales).to(self.storage), scales


class Int8Linear(QuantisedLinear):
    """INT8, after a change of axes that leaves the product as it is.

    A trained model has a few inputs that are far larger than the rest, and whole steps that reach
    those would round the rest away. So each input is multiplied by its `balance`, and `rotation`
    then spreads it over its neighbours. The weights undergo the inverse.
    """

    storage = torch.int8

    def __init__(self, layer: Linear) -> None:
        weight = layer.weight.float()
        balance, size = _balance(weight).to(layer.weight.dtype), math.gcd(weight.shape[1], ROTATED)
        rotation = _hadamard_blocks(size).to(weight)
        super().__init__(layer, *_whole_steps(_rotated(weight / (balance * size), rotation)))
        self.balance, self.rotation = constant(balance), constant(rotation.to(self.result_type))

    def quantise(self, x: Tensor) -> tuple[Tensor, Tensor]:
        balanced = (x * self.balance).to(self.result_type)  # The kernels rotate in this type.
        return _whole_steps(_rotated(balanced.float(), self.rotation.float()))


FORMATS: dict[str, type[Fp8Linear | Int8Linear]] = {"fp8": Fp8Linear, "int8": Int8Linear}


def in_precision(precision: str, layer: Linear, name: str) -> Linear:
    """Quantise the layer of this name, if the precision has 8 bits and the layer can bear that."""
    if precision not in FORMATS:
        return layer
    if re.search(_OF_THE_BACKBONE, name):  # FP8 would cause three times the error there, or more.
        return Int8Linear(layer)
    return FORMATS[precision](layer) if re.search(_OF_THE_HEAD, name) else layer


def _balance(weight: Tensor) -> Tensor:
    """A factor for each input, which gives the inputs with large weights finer steps.

    The signs are random, or the rotation would gather the inputs' mean in one place.
    """
    lengths = weight.norm(dim=0)
    factors = (lengths / (lengths.mean() + TINY)).sqrt().clamp(1 / 8, 8)
    signs = torch.randint(2, lengths.shape, generator=torch.Generator().manual_seed(0)) * 2 - 1
    return factors * signs.to(factors)


def _hadamard_blocks(size: int) -> Tensor:
    """[ROTATED, ROTATED], with orthogonal blocks of this size and of ±1 along its diagonal."""
    block = torch.ones(1, 1)
    while len(block) < size:
        block = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), block)
    return torch.block_diag(*[block] * (ROTATED // size))


def _rotated(x: Tensor, rotation: Tensor) -> Tensor:
    width = x.shape[-1]
    groups = F.pad(x, (0, -width % ROTATED)).unflatten(-1, (-1, ROTATED))
    return (groups @ rotation).flatten(-2)[..., :width]


def _whole_steps(x: Tensor) -> tuple[Tensor, Tensor]:
    scales = _largest(x) / INT8_TOP
    return (x / scales).round(), scales


def _largest(x: Tensor) -> Tensor:
    return torch.linalg.vector_norm(x, torch.inf, -1, keepdim=True) + TINY
