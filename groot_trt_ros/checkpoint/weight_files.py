"""A checkpoint's safetensors files: checked against its config, then read a tensor at a time."""

from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError, safe_open

from groot_trt_ros.checkpoint.files import Record, check_is_no_pointer, read_json, validate
from groot_trt_ros.checkpoint.spec import Spec
from groot_trt_ros.checkpoint.tensor_names import plain_names
from groot_trt_ros.checkpoint.tensor_shapes import Shapes, tensor_shapes
from groot_trt_ros.checkpoint.trainer_folders import (
    INDEX,
    WEIGHTS,
    warn_of_unread_weights,
    why_no_weights,
)
from groot_trt_ros.errors import PolicyError, listing

_FLOAT_TYPES = ("F64", "F32", "BF16", "F16")


class _Index(Record):
    weight_map: dict[str, str]


class _Stored(NamedTuple):
    path: Path
    name: str
    dtype: str
    shape: tuple[int, ...]


def open_safetensors(path: Path) -> Any:
    try:
        return safe_open(path, "pt")
    except (OSError, SafetensorError) as error:
        check_is_no_pointer(path)
        raise PolicyError(
            f"{path} is missing, cut short or not a safetensors file ({error}). "
            "Copy or download it again."
        ) from error


class WeightFiles:
    def __init__(self, spec: Spec) -> None:
        self.paths = find_weights(spec.folder)
        stored = [tensor for path in self.paths for tensor in _stored_in(path)]
        by_name = {tensor.name: tensor for tensor in stored}
        names = plain_names([tensor.name for tensor in stored], spec.folder)
        self._tensors = {name: by_name[stored_as] for name, stored_as in names.items()}
        for name, tensor in self._tensors.items():
            if tensor.dtype not in _FLOAT_TYPES:
                raise PolicyError(
                    f"{name} in {tensor.path} has type {tensor.dtype}. "
                    "Use the checkpoint as it was before quantisation."
                )
        shapes = {name: tensor.shape for name, tensor in self._tensors.items()}
        _check(shapes, tensor_shapes(spec), spec.folder)

    def __call__(self, name: str) -> torch.Tensor:
        """Return a tensor as a view of its file. Its pages are freed when it is dropped."""
        tensor = self._tensors[name]
        with open_safetensors(tensor.path) as file:
            return file.get_tensor(tensor.name)


def find_weights(folder: Path) -> list[Path]:
    """Return the files, each of which is whole. It needs no config."""
    paths = _find(folder)
    for path in paths:
        open_safetensors(path)
    warn_of_unread_weights(folder, paths)
    return paths


def _stored_in(path: Path) -> list[_Stored]:
    with open_safetensors(path) as file:
        views = {name: file.get_slice(name) for name in sorted(file.keys())}
        return [_Stored(path, n, v.get_dtype(), tuple(v.get_shape())) for n, v in views.items()]


def _find(folder: Path) -> list[Path]:
    single, index = folder / WEIGHTS, folder / INDEX
    if single.exists():  # transformers prefers it too
        return [single]
    if not index.exists():
        raise PolicyError(f"{folder} has neither {WEIGHTS} nor {INDEX}. {why_no_weights(folder)}")
    names = sorted(set(validate(_Index, read_json(index), index).weight_map.values()))
    if outside := [name for name in names if Path(name).name != name]:
        raise PolicyError(f"{index} names {listing(outside)}; shards must lie beside the index.")
    return [folder / name for name in names]


def _check(found: Shapes, expected: Shapes, folder: Path) -> None:
    for name, shape in expected.items():
        if len(shape) > 1 and len(found.get(name, shape)) == 1:
            raise PolicyError(
                f"The weights in {folder} are one process's share from DeepSpeed ZeRO-3 or FSDP: "
                f"{name} has shape {list(found[name])}, not {list(shape)}. Gather them first, "
                "with zero_to_fp32.py or the state dict type FULL_STATE_DICT."
            )
    faults = []
    if missing := [name for name in expected if name not in found]:
        faults.append(f"they lack {listing(missing, 3)}")
    # Left-over layers mean that the config describes a smaller network than was trained.
    if extra := [name for name in found if name not in expected]:
        faults.append(f"the config has no place for {listing(extra, 3)}")
    if misshapen := [
        f"{name} has shape {list(found[name])}, not {list(shape)}"
        for name, shape in expected.items()
        if found.get(name, shape) != shape
    ]:
        faults.append(listing(misshapen, 3))
    if faults:
        raise PolicyError(
            f"The weights in {folder} do not fit its config.json and the backbone's: "
            f"{'; '.join(faults)}. Use files from one training run, and check backbone_path."
        )
