"""A bundle that does not belong is refused, and a failed build harms nothing."""

import shutil

import numpy as np
import pytest
from advised import advice
from golden_cases import BACKBONE, CHECKPOINTS, Case
from shared_exports import sharing_exports
from spoiling import leave_a_killed_build, spoil

from groot_trt_ros import Policy, PolicyError
from groot_trt_ros.cli.build_engines import BuildFlags, build
from groot_trt_ros.engines import digests, output
from groot_trt_ros.engines.bundle.build import FromCheckpoint
from groot_trt_ros.engines.bundle.bundle import Bundle
from groot_trt_ros.engines.bundle.export import Exporter
from groot_trt_ros.engines.output import OWN_ENGINES, BundleOutput
from groot_trt_ros.model.network import MODULES
from groot_trt_ros.options import MODES

SO100 = Case("so100")


@pytest.fixture
def bundle(bundle_for, tmp_path):
    return shutil.copytree(bundle_for("so100"), tmp_path / "my bundle")


def load(bundle, model_path=None, **choices):
    return Policy.load(model_path, mode="n17_full_pipeline", engine_dir=bundle, **choices)


def writing(folder):
    return BundleOutput(folder, OWN_ENGINES).writing()


def test_another_fine_tune_of_the_same_shape(bundle, so100_copy):
    SO100.assert_matches(load(bundle, so100_copy))
    weights = so100_copy / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4] + bytes(4))
    with pytest.raises(PolicyError, match="other weights") as refusal:
        load(bundle, so100_copy)
    assert (advice(refusal).model_path, advice(refusal).engine_dir) == (
        str(so100_copy),
        str(bundle),
    )


@pytest.mark.slow
def test_the_advised_command_builds_a_bundle_that_fits(bundle, so100_copy, edit, tmp_path_factory):
    edit(so100_copy / "processor_config.json", {"processor_kwargs/letter_box_transform": True})
    with pytest.raises(PolicyError, match="letter_box_transform") as refusal:
        load(bundle, so100_copy)
    with sharing_exports(tmp_path_factory):
        build(advice(refusal))
    Case("so100_letterbox").assert_matches(load(bundle))
    assert len(list(bundle.glob("build-*"))) == 1


@pytest.mark.parametrize(
    ("precision", "keep"), [("fp16", None), ("fp8,llm=fp16", ("dit.blocks.0.*",))]
)
def test_the_advice_drops_calibration_that_is_no_longer_needed(bundle, edit, precision, keep):
    origin = {"dataset_path": "/data", "calibration_size": 4, "keep": ["llm.*", "dit.blocks.0.*"]}
    changes = {f"origin/{name}": value for name, value in origin.items()}
    edit(bundle / "manifest.json", {"precision": "fp8", **changes})
    with pytest.raises(PolicyError, match="is in fp8, not") as refusal:
        load(bundle, precision=precision)
    flags = advice(refusal)
    expected = ("/data", 4, keep) if keep else (None, None, ())
    assert (flags.dataset_path, flags.calibration_size, flags.keep) == expected


def test_the_advice_for_another_robot_names_its_tag_and_not_these_cameras(bundle, edit):
    edit(bundle / "manifest.json", {"cameras/wrist": [320, 240]})
    with pytest.raises(PolicyError, match="embodiment new_embodiment, not libero_sim") as refusal:
        load(bundle, CHECKPOINTS / "libero")
    assert (advice(refusal).embodiment_tag, advice(refusal).image_size) == ("libero_sim", "WxH")


@pytest.mark.slow
def test_building_in_place_keeps_what_no_flag_changes(bundle_for, monkeypatch):
    folder = bundle_for("libero_batch2")
    monkeypatch.setattr(FromCheckpoint, "run", lambda job, *_: job.policy)
    [subject] = build(BuildFlags(engine_dir=str(folder), precision="fp16"))
    assert subject.origin.model_path == str(CHECKPOINTS / "libero")
    assert (subject.precision, subject.batch_size) == ("fp16", 2)
    assert subject.cameras == Case("libero_batch2").image_size


@pytest.mark.parametrize(
    ("file", "changes", "message"),
    [
        ("statistics.json", {"new_embodiment/action/gripper/q99": [77.0]}, "other statistics"),
        ("config.json", {"action_horizon": 32}, r"action_horizon \(40, now 32\)"),
        ("config.json", {"num_inference_timesteps": 8}, "num_inference_timesteps"),
        ("embodiment_id.json", {"new_embodiment": 3}, "slot"),
        ("processor_config.json", {"processor_kwargs/crop_fraction": 0.9}, "crop_fraction"),
    ],
)
def test_a_changed_checkpoint(bundle, so100_copy, edit, file, changes, message):
    edit(so100_copy / file, changes)
    with pytest.raises(PolicyError, match=message):
        load(bundle, so100_copy)


def test_a_reformatted_checkpoint_is_the_same_one(bundle, so100_copy, edit):
    for path in so100_copy.glob("*.json"):
        edit(path, {})
    SO100.assert_matches(load(bundle, so100_copy, backbone_path=BACKBONE))


@pytest.mark.slow
@pytest.mark.parametrize("model_path", [None, CHECKPOINTS / "base"])
def test_another_embodiment(bundle_for, model_path):
    with pytest.raises(PolicyError, match=r"embodiment oxe_droid.*not simpler_env_widowx"):
        load(bundle_for("droid"), model_path, embodiment_tag="simpler_env_widowx")


def test_a_model_of_another_size_is_not_blamed_for_the_bundles_backbone(bundle):
    with pytest.raises(PolicyError, match="other weights") as refusal:
        load(bundle, "demo:so101")
    assert advice(refusal).model_path == "demo:so101"


def test_weights_that_are_cut_short_are_not_taken_for_others(bundle, so100_copy):
    weights = so100_copy / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4])
    with pytest.raises(PolicyError, match="cut short"):
        load(bundle, so100_copy)


def test_another_backbone(bundle, tmp_path, edit):
    backbone = shutil.copytree(BACKBONE, tmp_path / "backbone")
    edit(backbone / "config.json", {"text_config/rope_theta": 10000})
    with pytest.raises(PolicyError, match="another backbone"):
        load(bundle, backbone_path=backbone)


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"letterbox": True}, "letterbox never.*--letterbox always"),
        ({"precision": "fp16"}, "in fp32, not fp16"),
        ({"image_size": "256x256"}, "640x480.*256x256.*--image-size 256x256"),
        ({"max_instruction_tokens": 49}, "up to 48 tokens, not 49"),
    ],
)
def test_other_options(bundle, choices, message):
    with pytest.raises(PolicyError, match=message):
        load(bundle, **choices)


def test_calls_that_the_engines_cannot_take(bundle):
    policy, language = load(bundle), SO100.about["language_key"]
    square = {key: frames[..., :480, :] for key, frames in SO100.observation["video"].items()}
    twice = {
        group: {key: np.concatenate([value, value]) for key, value in content.items()}
        for group, content in SO100.observation.items()
    }
    for change, message in (
        ({"video": square}, "640x480.*480x480"),
        ({"language": {language: [["cube " * 60]]}}, "up to 48 tokens"),
        (twice, "batch of 1, not 2"),
    ):
        with pytest.raises(PolicyError, match=message):
            policy.get_action(SO100.observation | change)
    smaller = {key: frames[:, :, ::2, ::2] for key, frames in SO100.observation["video"].items()}
    assert policy.get_action(SO100.observation | {"video": smaller})[0]["gripper"].shape == (
        1,
        16,
        1,
    )
    SO100.assert_matches(policy)


@pytest.mark.parametrize(
    "name", ["llm.onnx.data", "probe.safetensors", "checkpoint/statistics.json"]
)
def test_a_missing_or_altered_file(bundle, name):
    [path] = bundle.glob(f"*/{name}")
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(PolicyError, match=f"{name} that was cut short or altered"):
        load(bundle)
    path.unlink()
    with pytest.raises(PolicyError, match=f"lacks a readable {name}"):
        load(bundle)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 2}, "Upgrade.*`build_engines --model-path CHECKPOINT --engine-dir '/"),
        ({"format": "other"}, "not written by build_engines"),
        ({"folder": "../elsewhere"}, "folder"),
        ({"stages/vit/graphs/vit/file": "other.onnx"}, "no hash"),
        ({"stages": {}}, "no engine for vit"),
    ],
)
def test_a_bad_manifest(bundle, edit, changes, message):
    edit(bundle / "manifest.json", changes)
    with pytest.raises(PolicyError, match=message):
        load(bundle)


@pytest.mark.parametrize(("name", "factor"), [("llm", 1.1), ("dit_step", 1.1), ("vit", np.nan)])
def test_the_probe_names_a_spoiled_stage(bundle, name, factor):
    spoil(bundle, name, factor)
    with pytest.raises(PolicyError, match=f"first stage to drift is {name.removesuffix('_step')}"):
        load(bundle)


def test_the_advice_after_a_failed_probe_mends_the_bundle(bundle, tmp_path_factory):
    spoil(bundle, "action_decoder", 1.1)
    with pytest.raises(PolicyError, match="fails its probe") as refusal:
        load(bundle)
    with sharing_exports(tmp_path_factory):
        build(advice(refusal))
    SO100.assert_matches(load(bundle))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mode", "precision"), [("action_head", "fp16,action_decoder=fp32"), ("dit_only", "fp32")]
)
def test_the_advice_raises_the_precision_of_what_drifts(
    bundle_for, tmp_path, monkeypatch, mode, precision
):
    """A stage in PyTorch has no precision of its own."""
    bundle = shutil.copytree(bundle_for("so100", "fp16"), tmp_path / "bundle")
    spoil(bundle, "action_decoder", 1.5)
    forward = MODULES["action_decoder"].forward
    monkeypatch.setattr(MODULES["action_decoder"], "forward", lambda *given: 1.5 * forward(*given))
    with pytest.raises(PolicyError, match="drift is action_decoder") as refusal:
        Policy.load(mode=mode, engine_dir=bundle, device="cpu")
    assert advice(refusal).precision == precision


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_a_failed_build_leaves_the_bundle_whole(bundle, monkeypatch, failure):
    def fail(*args):
        raise failure

    before = sorted(bundle.rglob("*"))
    leave_a_killed_build(bundle)
    monkeypatch.setattr(Exporter, "export", fail)
    with pytest.raises((KeyboardInterrupt, PolicyError)):
        build(BuildFlags(engine_dir=str(bundle), device="cpu", force=True))
    assert sorted(bundle.rglob("*")) == before
    SO100.assert_matches(load(bundle))


def test_a_build_leaves_other_files_alone(tmp_path):
    (tmp_path / "manifest.json").write_text('{"name": "my web app"}')
    with pytest.raises(PolicyError, match="left alone"), writing(tmp_path):
        pass
    assert [path.name for path in tmp_path.iterdir()] == ["manifest.json"]


def test_the_old_build_goes_only_once_the_new_manifest_is_on_the_disk(bundle, monkeypatch):
    events, remove, old = [], shutil.rmtree, Bundle.open(bundle)
    monkeypatch.setattr(output, "flush", events.append)
    monkeypatch.setattr(
        shutil,
        "rmtree",
        lambda path, **how: events.append(("removed", path)) or remove(path, **how),
    )
    place = BundleOutput(bundle, OWN_ENGINES)
    with place.writing():
        folder = place.new_folder()
        place.publish(folder, old.manifest.model_copy(update={"folder": folder.name}))
    assert events[-3:] == [bundle, ("removed", old.folder), ("removed", place.scratch)]


def test_one_build_at_a_time(tmp_path):
    with writing(tmp_path) as folder:
        with pytest.raises(PolicyError, match="Another build"), writing(tmp_path):
            pass
        assert folder.is_dir()


def test_a_large_file_is_hashed_again_only_when_it_changes(tmp_path, monkeypatch):
    reads, read = [], digests._read_digest
    monkeypatch.setattr(digests, "_REMEMBER_ABOVE", 0)
    monkeypatch.setattr(digests, "_read_digest", lambda path: reads.append(path) or read(path))
    path = tmp_path / "weights"
    path.write_bytes(b"one")
    assert digests.file_digest(path) == digests.file_digest(path) and len(reads) == 1
    (tmp_path / "new").write_bytes(b"two")
    (tmp_path / "new").replace(path)
    assert digests.file_digest(path) == read(path)


def test_another_number_of_steps_is_refused_with_the_fix(bundle):
    SO100.assert_matches(load(bundle, denoising_steps=4))
    with pytest.raises(PolicyError, match="for 4 denoising steps, not 2") as refusal:
        load(bundle, denoising_steps=2)
    assert advice(refusal).denoising_steps == 2


@pytest.mark.slow
def test_a_bundle_keeps_the_steps_that_it_was_built_for(bundle):
    build(BuildFlags(engine_dir=str(bundle), denoising_steps=2))
    expected = SO100.run(SO100.load(denoising_steps=2))[1]["action_pred"]
    for mode in MODES:
        policy = Policy.load(mode=mode, engine_dir=bundle, device="cpu")
        np.testing.assert_allclose(SO100.run(policy)[1]["action_pred"], expected, atol=1e-4)
    with pytest.raises(PolicyError, match="for 2 denoising steps, not 4"):
        load(bundle, denoising_steps=4)
    assert not build(BuildFlags(engine_dir=str(bundle)))[0].seconds
