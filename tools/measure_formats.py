"""The 8-bit formats' error on trained public models, through their plain definitions.

Random weights lack the outliers that decide this. The text and the frames are the user's own:
a text file of at least 156 tokens, and any videos.
"""

import re
from pathlib import Path

import av
import torch
import tyro
from transformers import AutoModel, AutoTokenizer

from groot_trt_ros.model.layers import Linear
from groot_trt_ros.model.quantised import FORMATS, in_precision

LANGUAGE_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
VISION_MODELS = ("google/vit-base-patch16-224", "facebook/dinov2-small")
# The layers of those vision models (in transformers 5), under the names of GR00T's own.
AS_GROOTS = {
    r".*\.(\d+)\.attention\.[qkv]_proj": r"visual.blocks.\1.attn.qkv",
    r".*\.(\d+)\.attention\.o_proj": r"visual.blocks.\1.attn.proj",
    r".*\.(\d+)\.mlp\.(fc\d)": r"visual.blocks.\1.mlp.linear_\2",
    r"(self_attn)\.[kv]_proj": r"\1.q_proj",  # GR00T joins these layers, under the first's name.
    r"up_proj": "gate_proj",
}


def errors(name: str, inputs: dict[str, torch.Tensor], precision: str, everywhere: bool) -> str:
    model = AutoModel.from_pretrained(name, dtype=torch.float32)
    exact = model(**inputs).last_hidden_state
    for path, layer in list(model.named_modules()):
        if isinstance(layer, torch.nn.Linear):
            plain, alias = Linear(layer.weight, layer.bias), path
            for pattern, replacement in AS_GROOTS.items():
                alias = re.sub(pattern, replacement, alias)
            new = FORMATS[precision](plain) if everywhere else in_precision(precision, plain, alias)
            model.set_submodule(path, new)
    error = (model(**inputs).last_hidden_state - exact).norm(dim=-1) / exact.norm(dim=-1)
    return f"{error.mean():.3f} ({error.max():.3f})"


def first_frame(video: Path) -> torch.Tensor:
    with av.open(str(video)) as file:
        frame = next(file.decode(video=0)).to_ndarray(format="rgb24", width=224, height=224)
    return torch.from_numpy(frame).permute(2, 0, 1) / 127.5 - 1


@torch.no_grad()
def main(text: Path, videos: list[Path], /) -> None:
    """Print the last hidden state's relative error: its mean over the rows, and the worst row's."""
    ids = AutoTokenizer.from_pretrained(LANGUAGE_MODEL)(text.read_text(), return_tensors="pt")
    inputs = {LANGUAGE_MODEL: {"input_ids": ids.input_ids[:, :156]}}
    pixels = torch.stack([first_frame(video) for video in videos])
    inputs |= {name: {"pixel_values": pixels} for name in VISION_MODELS}
    # These models stand for the backbone, in which the two precisions are the same.
    rows = {"`int8` and `fp8`": ("int8", False)}
    rows |= {f"{precision.upper()} in every layer": (precision, True) for precision in FORMATS}
    for label, choice in rows.items():
        cells = (errors(name, inputs[name], *choice) for name in inputs)
        print(f"| {label} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
