"""What must hold before a bundle's engines may be loaded or called."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from groot_trt_ros.checkpoint.files import read_json
from groot_trt_ros.checkpoint.locate import locate_checkpoint
from groot_trt_ros.checkpoint.spec import Spec, read_embodiment, read_spec
from groot_trt_ros.checkpoint.weight_files import find_weights
from groot_trt_ros.engines.advice import image_size_flag, usable_modes
from groot_trt_ros.engines.bundle.bundle import Bundle
from groot_trt_ros.engines.digests import files_digest, find_damage, statistics_digest
from groot_trt_ros.engines.manifests import COMMON
from groot_trt_ros.errors import PolicyError, listing
from groot_trt_ros.options import CallShape, PolicyOptions
from groot_trt_ros.precisions import read_precisions
from groot_trt_ros.processing.images import ImageTransform


def check_files(bundle: Bundle, stages: Collection[str]) -> None:
    """Check the files of these stages, and the common ones."""
    manifest = bundle.manifest
    if absent := [stage for stage in stages if stage not in manifest.stages]:
        difference = f"has no engine for {listing(absent)}{usable_modes(manifest.stages)}"
        raise bundle.refusal(difference, mode="n17_full_pipeline")
    for part in (COMMON, *stages):
        if damage := find_damage(bundle.folder, manifest.parts[part].files):
            raise bundle.refusal(damage)


def check_policy(bundle: Bundle, built: Spec, options: PolicyOptions) -> Spec | None:
    """Check the backbone, embodiment and checkpoint that are named, and return the checkpoint.

    `built` is the bundle's own copy of the configs.
    """
    if options.backbone_path:
        _check_backbone(bundle, built, options.backbone_path)
    if options.model_path:
        return _checked_checkpoint(bundle, built, options.model_path, options.embodiment_tag)
    expected = bundle.manifest.embodiment_tag
    if (found := read_embodiment(built.folder, options.embodiment_tag or expected).tag) != expected:
        raise bundle.refusal(f"is for the embodiment {expected}, not {found}", embodiment_tag=found)
    return None


def check_options(bundle: Bundle, options: PolicyOptions, letterbox: bool | None) -> None:
    precision, built_in = options.precision, bundle.precisions
    steps, built_steps = options.denoising_steps, bundle.spec.head.num_inference_timesteps
    if steps not in (None, built_steps):
        difference = f"is for {built_steps} denoising steps, not {steps}"
        raise bundle.refusal(difference, denoising_steps=steps)
    if precision not in (None, built_in.usual):
        wanted_in = ",".join(map(str, read_precisions(precision, built_in.usual)))
        if wanted_in != str(built_in):
            raise bundle.refusal(f"is in {built_in}, not {wanted_in}", precision=wanted_in)
    if letterbox not in (None, bundle.manifest.letterbox):
        built, wanted = ("never", "always") if letterbox else ("always", "never")
        raise bundle.refusal(
            f"was built with letterbox {built}, but the letterbox setting (or, on auto, the "
            f"checkpoint) says {wanted}. If the training used {built}, set letterbox to that "
            f"({not letterbox} in Python)",
            letterbox=wanted,
        )


def check_shape(bundle: Bundle, images: ImageTransform, shape: CallShape) -> None:
    manifest = bundle.manifest
    built, found = images.model_size(bundle.cameras), images.model_size(shape.cameras)
    if found != built:
        sizes = image_size_flag(dict(shape.cameras))
        raise bundle.refusal(
            f"was built for {image_size_flag(bundle.cameras)} frames, which the model sees at "
            f"{built}, but these are {sizes}, which it would see at {found}",
            image_size=sizes,
        )
    if shape.batch != manifest.batch_size:
        difference = f"takes a batch of {manifest.batch_size}, not {shape.batch}"
        raise bundle.refusal(difference, batch_size=shape.batch)
    if shape.instruction_tokens > manifest.max_instruction_tokens:
        raise bundle.refusal(
            f"takes instructions of up to {manifest.max_instruction_tokens} tokens, "
            f"not {shape.instruction_tokens}",
            max_instruction_tokens=shape.instruction_tokens,
        )


def _checked_checkpoint(bundle: Bundle, built: Spec, model_path: str | Path, tag: object) -> Spec:
    manifest, folder = bundle.manifest, locate_checkpoint(model_path)
    origin = manifest.origin
    with suppress(PolicyError):  # Another robot's checkpoint is refused below, by its own tag.
        tag = tag or read_embodiment(folder, manifest.embodiment_tag).tag
    robot = read_embodiment(folder, tag)
    changes = {"model_path": model_path, "embodiment_tag": robot.tag}
    if robot.tag != manifest.embodiment_tag:
        difference = f"is for the embodiment {manifest.embodiment_tag}, not {robot.tag}"
        raise bundle.refusal(difference, **changes)
    if files_digest(find_weights(folder)) != manifest.weights_hash:
        difference = f"was built from other weights ({origin.model_path}) than {folder} has"
        raise bundle.refusal(difference, **changes)
    if statistics_digest(robot) != manifest.statistics_hash:
        raise bundle.refusal(f"was built with other statistics than {folder} has", **changes)
    # Only now, as another model need not fit the bundle's backbone.
    given = read_spec(folder, tag, built.backbone_folder).with_steps(origin.denoising_steps)

    def settings(spec: Spec) -> dict[str, object]:
        modalities = {f"{name} modality": value for name, value in spec.embodiment.modalities}
        head = spec.head.model_dump(exclude={"model_name"})
        return {**head, **dict(spec.processor), **modalities, "slot": spec.embodiment.slot}

    before, now = settings(built), settings(given)
    if changed := [
        f"{key} ({before[key]}, now {now[key]})" for key in now if before[key] != now[key]
    ]:
        raise bundle.refusal(f"was built with another {listing(changed, 3)}", **changes)
    return given


def _check_backbone(bundle: Bundle, built: Spec, backbone_path: str | Path) -> None:
    given = read_spec(built.folder, built.embodiment.tag, backbone_path)

    def content(spec: Spec) -> tuple[object, ...]:
        return spec.backbone, spec.pixels, read_json(spec.backbone_folder / "tokenizer.json")

    if content(built) != content(given):
        raise bundle.refusal(
            f"was built with another backbone config or tokenizer than {given.backbone_folder} has",
            backbone_path=given.backbone_folder,
        )
