"""The stages on the kernels. They keep the plain modules' weights and tables."""

from collections.abc import Callable
from typing import cast

import torch
from torch import Tensor

from groot_trt_ros.checkpoint.spec import Spec
from groot_trt_ros.kernels.attention import attention
from groot_trt_ros.kernels.cross_attention import project_and_attend
from groot_trt_ros.kernels.gating import silu_gate
from groot_trt_ros.kernels.matmul import project, project_and_activate, project_in_parts
from groot_trt_ros.kernels.residual import Residual
from groot_trt_ros.kernels.rotary import rotate_queries_and_keys
from groot_trt_ros.kernels.rows import Rows, converted_for
from groot_trt_ros.model.context import VlSelfAttention
from groot_trt_ros.model.dit import BLOCK_EPS, OUTPUT_EPS, DitBlock, DitStep
from groot_trt_ros.model.embodiment_layers import ActionDecoder, ActionEncoder
from groot_trt_ros.model.layers import FeedForward, Linear, StageModule, TransformerBlock
from groot_trt_ros.model.llm import Llm, LlmLayer
from groot_trt_ros.model.vit import Merger, Vit
from groot_trt_ros.model.weights import Weights


class FusedVit(Vit):
    def forward(self, patches: Tensor) -> Tensor:
        x = Residual(self.embed(patches) + self.positions)
        levels, taps = [], self.config.deepstack_visual_indexes
        for index, block in enumerate(self.blocks):
            _transformer_block(cast(TransformerBlock, block), x, rotary=self.rotary)
            if index in taps:
                levels.append(_merged(cast(Merger, self.deepstack[taps.index(index)]), x.value()))
        return torch.stack([_merged(self.merger, x.value()), *levels])


class FusedLlm(Llm):
    def forward(self, token_embeds: Tensor, image_features: Tensor) -> Tensor:
        levels = self.in_their_rows(image_features, len(token_embeds))
        x = Residual(token_embeds.to(levels.dtype))
        x.add(levels[:1])
        for depth, layer in enumerate(self.layers, start=1):
            _llm_layer(cast(LlmLayer, layer), x, self.rotary)
            if depth < len(levels):
                x.add(levels[depth : depth + 1])
        return x.value()


class FusedVlSelfAttention(VlSelfAttention):
    def forward(self, backbone_features: Tensor, key_bias: Tensor) -> Tensor:
        x = Residual(self.norm(backbone_features.to(self._dtype)))
        for block in self.blocks:
            _transformer_block(cast(TransformerBlock, block), x, key_bias=key_bias)
        return x.value()


class FusedDitStep(DitStep):
    def forward(
        self,
        state_features: Tensor,
        action_features: Tensor,
        step: Tensor,
        memory_bias: Tensor,
        *memories: Tensor,
    ) -> Tensor:
        modulations = self.modulations.index_select(0, step)[0]
        x = Residual(torch.cat([state_features, action_features], dim=1).to(modulations.dtype))
        for index, memory in enumerate(self.memories_by_block(memory_bias, memories)):
            _dit_block(cast(DitBlock, self.blocks[index]), x, modulations[index], *memory)
        gain, shift = modulations[-1]
        return project(self.out, x.normed_for(self.out, gain, shift, OUTPUT_EPS))[:, 1:]


class FusedActionEncoder(ActionEncoder):
    def forward(self, actions: Tensor, step: Tensor) -> Tensor:
        x, bias = Rows(actions.to(self.step_bias.dtype)), (self.step_bias, step)
        embedded = project_and_activate(self.embed, x, "silu", self.out, bias)
        return project(self.out, embedded) + self.positions


class FusedActionDecoder(ActionDecoder):
    def forward(self, x: Tensor) -> Tensor:
        rows = Rows(x.to(self.first.weight.dtype))
        return project(self.second, project_and_activate(self.first, rows, "relu", self.second))


FUSED: dict[str, Callable[[Spec, Weights], StageModule]] = {
    "vit": FusedVit,
    "llm": FusedLlm,
    "vl_self_attention": FusedVlSelfAttention,
    "action_encoder": FusedActionEncoder,
    "dit_step": FusedDitStep,
    "action_decoder": FusedActionDecoder,
}


def _merged(merger: Merger, x: Tensor) -> Tensor:
    layers, rows = merger.feed_forward, x.reshape(len(x), -1, len(merger.norm.weight))
    normed = Residual(rows).through(merger.norm, layers.up).values
    return layers(normed.reshape(len(x), -1, layers.up.weight.shape[1]))


def _transformer_block(
    block: TransformerBlock,
    x: Residual,
    rotary: Tensor | None = None,
    key_bias: Tensor | None = None,
) -> None:
    qkv = project(block.qkv, x.through(block.attention_norm, block.qkv))
    if rotary is None:
        query, key, value = qkv.unflatten(-1, (3, block.heads, -1)).unbind(2)
    else:
        query, key, value = rotate_queries_and_keys(qkv, [block.heads] * 3, rotary)
    x.add(_mixed(block.out, attention(query, key, value, key_bias)))
    layers = block.feed_forward
    x.add(_feed_forward(layers, x.through(block.feed_forward_norm, layers.up)))


def _llm_layer(layer: LlmLayer, x: Residual, rotary: Tensor) -> None:
    qkv = project(layer.qkv, x.through(layer.attention_norm, layer.qkv))
    heads = rotate_queries_and_keys(qkv, layer.heads, rotary, (layer.query_norm, layer.key_norm))
    x.add(_mixed(layer.out, attention(*heads, causal=True)))
    gate_up = project(layer.gate_up, x.through(layer.feed_forward_norm, layer.gate_up))
    x.add(project_in_parts(layer.down, silu_gate(gate_up, layer.down)))


def _dit_block(
    block: DitBlock, x: Residual, modulation: Tensor, memory: Tensor | None, key_bias: Tensor | None
) -> None:
    normed = x.normed_for(block.project, modulation[0], modulation[1], BLOCK_EPS)
    if memory is None:
        heads = attention(*block.heads_of(project(block.project, normed), None))
    else:
        heads = project_and_attend(block.project, normed, block.heads, memory, key_bias)
    x.add(_mixed(block.out, heads))
    layers = block.feed_forward
    x.add(_feed_forward(layers, x.normed_for(layers.up, None, None, BLOCK_EPS)))


def _mixed(out: Linear, heads: Tensor) -> Tensor:
    return project_in_parts(out, converted_for(out, heads))


def _feed_forward(layers: FeedForward, x: Rows) -> Tensor:
    return project_in_parts(layers.down, project_and_activate(layers.up, x, "gelu", layers.down))
