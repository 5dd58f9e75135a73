"""NVIDIA's bundles: its real graphs through ONNX Runtime, and what is refused."""

import asyncio
import codecs
import inspect
import json
import shutil
from dataclasses import replace

import nvidia_double
import pytest
import torch
from golden_cases import BACKBONE, CHECKPOINTS
from nvidia_cases import (
    ENGINE_MODES,
    EXPORT,
    INSTRUCTIONS,
    LIBERO,
    RTC,
    copy_checkpoint,
    error,
    fine_tune,
    pytorch_policy,
    saying,
)
from nvidia_double import Machine

from groot_trt_ros import Policy, PolicyError
from groot_trt_ros.checkpoint.weight_files import WeightFiles
from groot_trt_ros.engines.nvidia import load as nvidia_load
from groot_trt_ros.engines.nvidia.bundle import is_nvidia_bundle
from groot_trt_ros.engines.probe import probe_call
from groot_trt_ros.engines.tracing import trace
from groot_trt_ros.model.layout import Layout
from groot_trt_ros.runtime.batches import Batches
from groot_trt_ros.runtime.devices import CPU
from groot_trt_ros.runtime.parts import load_modules

FULL, METADATA = "n17_full_pipeline", "export_metadata.json"
# Widened, the graphs differ from float32 only by the constants that the export rounds to bf16.
WIDENED = 0.002


@pytest.fixture
def machine(monkeypatch):
    return Machine(monkeypatch)


@pytest.fixture
def engines(machine, tmp_path):
    return machine.write_engines(tmp_path)


def load(checkpoint, engine_dir=EXPORT, mode=FULL, **choices):
    return Policy.load(checkpoint, None, mode, engine_dir, BACKBONE, "cpu", **choices)


def framed(width, height):
    frames = LIBERO.observation["video"]["wrist_image"].repeat(3, 2).repeat(3, 3)
    assert min(frames.shape[2:4]) >= max(width, height)
    video = dict.fromkeys(LIBERO.observation["video"], frames[:, :, :height, :width])
    return LIBERO.observation | {"video": video}


@pytest.mark.parametrize("mode", ENGINE_MODES)
def test_the_export_gives_the_golden_result(mode, caplog):
    before = {path: path.stat().st_mtime_ns for path in (EXPORT, *EXPORT.iterdir())}
    policy = LIBERO.load(mode=mode, engine_dir=EXPORT)
    assert "run through ONNX Runtime on the CPU" in caplog.text
    assert LIBERO.error(LIBERO.run(policy)[1]["action_pred"])[1] <= WIDENED
    for instruction in INSTRUCTIONS:
        assert error(policy, saying(instruction))[1] <= WIDENED
    assert error(policy, LIBERO.observation, RTC)[1] <= WIDENED
    assert before == {path: path.stat().st_mtime_ns for path in (EXPORT, *EXPORT.iterdir())}


def test_the_stages_keep_their_boundaries_and_runners_can_share_them():
    policy = LIBERO.load(mode=FULL, engine_dir=EXPORT)
    first = LIBERO.run(policy)[1]["action_pred"]
    parts, shape = policy._pipeline.parts, policy._pipeline.shape
    call = replace(probe_call(parts, shape), instructions=((5, 6, 7),))
    found = trace(parts, shape, call).stages
    for stage, expected in trace(LIBERO.load()._pipeline.parts, shape, call).stages.items():
        assert found[stage].shape == expected.shape
        rows = 140 if stage in ("llm", "vl_self_attention") else None
        assert abs(found[stage] - expected)[:, :rows].max() <= 0.01 * abs(expected).max()
    assert (LIBERO.run(policy)[1]["action_pred"] == first).all()


def test_the_checkpoint_is_run_once_and_replaced_weights_are_not_read(monkeypatch):
    LIBERO.load(mode=FULL, engine_dir=EXPORT)
    names, read = set(), WeightFiles.__call__
    monkeypatch.setattr(WeightFiles, "__call__", lambda self, n: names.add(n) or read(self, n))
    LIBERO.load(mode=FULL, engine_dir=EXPORT)
    assert {name.split(".")[-2] for name in names} == {"embed_tokens", "vlln", "position_embedding"}


def test_a_damaged_cache_is_made_again(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    LIBERO.load(mode="dit_only", engine_dir=EXPORT).close()
    [probe], [weights] = tmp_path.rglob("*.safetensors"), tmp_path.rglob("*.data")
    for path in (probe, weights):
        path.write_bytes(path.read_bytes()[:1000])
    assert error(LIBERO.load(mode="dit_only", engine_dir=EXPORT), saying("go"))[1] <= WIDENED
    monkeypatch.setattr(nvidia_load, "make_probe", lambda *_: pytest.fail("it was not kept"))
    LIBERO.load(mode="dit_only", engine_dir=EXPORT)


@pytest.mark.parametrize(
    ("prefix", "stage"),
    [
        ("action_head.model.", "dit"),
        ("action_head.action_decoder.", "action_decoder"),
        ("backbone.model.model.language_model.layers.", "llm"),
    ],
)
def test_another_fine_tune_is_refused(tmp_path, prefix, stage):
    load(shutil.copytree(LIBERO.checkpoint, tmp_path / "run"))  # A pass must not outlive these.
    with pytest.raises(PolicyError, match=f"another fine-tune.*drift is {stage} .*build_engines"):
        load(fine_tune(tmp_path / "run", prefix))


def test_a_fine_tune_of_stages_that_run_in_pytorch_is_accepted(tmp_path):
    tuned = fine_tune(tmp_path / "run", "action_head.")
    policy, reference = load(tuned, mode="vit_llm_only"), load(tuned, None, "pytorch")
    assert error(policy, LIBERO.observation, reference=reference)[1] <= WIDENED


def test_an_engine_that_breaks_after_a_pass_is_refused(machine, engines):
    load(LIBERO.checkpoint, engines)
    machine.programs[b"state_encoder"].compute = lambda feed: [torch.full((1, 1, 32), torch.nan)]
    with pytest.raises(PolicyError, match="drift is state_encoder"):
        load(LIBERO.checkpoint, engines)


def test_a_model_without_the_optional_layers(tmp_path, edit, engines):
    absent = ("vl_self_attention", "vlln", "position_embedding")
    checkpoint = copy_checkpoint(
        tmp_path / "plain", lambda name, values: None if name.split(".")[1] in absent else values
    )
    changes = {"vl_self_attention_cfg": None, "use_vlln": False, "add_pos_embed": False}
    edit(checkpoint / "config.json", changes)
    export = shutil.copytree(EXPORT, tmp_path / "onnx")
    (export / "vl_self_attention.onnx").unlink()
    policy, reference = load(checkpoint, export), load(checkpoint, export, "vit_llm_only")
    assert error(policy, LIBERO.observation, reference=reference)[1] <= WIDENED
    assert not policy._pipeline.warnings


def test_older_names_and_metadata_beside_the_graphs(engines, tmp_path):
    (engines / "vit.engine").rename(engines / "vit_bf16.engine")
    (engines / "dit_bf16.engine").rename(engines / "dit_model_bf16.trt")
    metadata = json.loads((engines / METADATA).read_bytes())
    del metadata["schema_version"], metadata["vit_grid_thw"]
    (engines / METADATA).unlink()
    (tmp_path / "onnx").mkdir()
    for horizon in (16, 40):
        text = json.dumps(
            metadata | {"action_horizon": horizon, "sa_seq_len": horizon + 1}, indent=1
        )
        content = codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode()
        (tmp_path / "onnx" / METADATA).write_bytes(content)
        if horizon == 16:
            with pytest.raises(PolicyError, match=r"action_horizon 16 \(not 40\)"):
                load(LIBERO.checkpoint, engines)
    LIBERO.assert_matches(load(LIBERO.checkpoint, engines), "bf16")


def test_without_metadata_the_engines_give_the_limits(engines, caplog):
    (engines / METADATA).write_text("{")
    policy = load(LIBERO.checkpoint, engines)
    assert f"Cannot read {engines / METADATA}" in caplog.text
    with pytest.raises(PolicyError, match="sees at 256x256, but.* at 352x256"):
        policy.get_action(framed(320, 240))
    with pytest.raises(PolicyError, match="batch of 1, not 2"):
        policy.get_action(saying("a", "b"))


@pytest.mark.parametrize(("rows", "columns"), [(8, 11), (11, 8)])
def test_the_probe_finds_a_grid_that_was_not_recorded(machine, engines, edit, rows, columns):
    """NVIDIA's ViT graph here is for square images, so this package's module stands in for it."""
    spec, program = pytorch_policy()._spec, machine.programs[b"vit"]
    vit = load_modules(spec, WeightFiles(spec), ["vit"], CPU, "fp32")["vit"]
    vit.set_layout(Layout(1, 2, rows, columns, 0, 0))

    def compute(feed):
        first_time_slot = feed["pixel_values"].reshape(2, 352, 3, 2, 256)[:, :, :, 0]
        levels = vit(first_time_slot.flatten(2)).flatten(1, 2)
        return levels[0], levels[1:]

    program.compute = compute
    program.axes = {
        "pixel_values": [704, 1536],
        "image_embeds": [176, 48],
        "deepstack_features": [3, 176, 48],
    }
    edit(engines / METADATA, {"vit_grid_thw": None})
    (engines / "llm_bf16.engine").unlink()
    policy = load(LIBERO.checkpoint, engines, allow_missing_engines=True)
    right, turned = framed(30 * columns, 30 * rows), framed(30 * rows, 30 * columns)
    assert error(policy, right)[0] <= 0.01
    with pytest.raises(PolicyError, match=f"sees at {32 * columns}x{32 * rows}, but"):
        policy.get_action(turned)


def test_another_grid_is_refused_where_the_engines_hold_one():
    policy = LIBERO.load(mode="vit_llm_only", engine_dir=EXPORT)
    with pytest.raises(PolicyError, match=r"at 352x256.*set letterbox.*--image-size 320x240`$"):
        policy.get_action(framed(320, 240))
    with pytest.raises(PolicyError, match="these 640x480 frames at 352x256"):
        LIBERO.load(mode=FULL, engine_dir=EXPORT, image_size="640x480")
    for mode, letterbox in (("vit_llm_only", True), ("action_head", False)):
        policy = LIBERO.load(mode=mode, engine_dir=EXPORT, letterbox=letterbox)
        reference = LIBERO.load(letterbox=letterbox)
        assert error(policy, framed(320, 240), reference=reference)[1] <= WIDENED


def test_another_batch_is_refused():
    policy = LIBERO.load(mode="dit_only", engine_dir=EXPORT)
    with pytest.raises(PolicyError, match=r"batch of 1, not 2.*build_engines.*--batch-size 2"):
        policy.get_action(saying("a", "b"))


def test_a_prompt_outside_the_profile_is_refused(machine, engines):
    machine.programs[b"dit"].longest = 160
    policy = load(LIBERO.checkpoint, engines)
    tokenize = policy._pipeline.parts.prompt.tokenize
    fits = "put" + " the" * 22
    assert len(tokenize(fits)) == 160 - 137
    for extra in (1, 40):  # inside the room that is kept for instructions, and beyond it
        message = (
            rf"1 to 160 tokens, not {160 + extra}: 137 .*--max-instruction-tokens {23 + extra}"
        )
        with pytest.raises(PolicyError, match=message):
            policy.get_action(saying(fits + " the" * extra))
        assert error(policy, saying(fits))[0] <= 0.01
    with pytest.raises(PolicyError, match="not 161"):
        load(LIBERO.checkpoint, engines, max_instruction_tokens=24)

    alone = policy.get_action(saying(fits), None, LIBERO.noise)[1]["action_pred"]
    batches = Batches(policy._pipeline, 1)
    [chunk] = asyncio.run(batches.run([batches.read(saying(fits), None, LIBERO.noise)]))
    assert chunk == pytest.approx(alone, abs=1e-4)
    with pytest.raises(PolicyError, match="not 161"):
        batches.read(saying(fits + " the"), None, None)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sa_seq_len": 40}, r"sa_seq_len is 40, not 1 \+ action_horizon \(41\)"),
        ({"schema_version": 2}, "schema_version 2, but this release reads 1"),
        ({"model_version": "n1d6"}, "model_version.*n1d6"),
        ({"batch_size": 10**6}, "batch_size.*64"),
        ({"batch_size": 2}, r"vit engine whose pixel_values is \[512, 1536\].*\[1024, 1536\]"),
        ({"vit_grid_thw": [[1, 16, 16]]}, "for 1 images in each observation, but libero_sim has 2"),
        ({"vit_grid_thw": [[1, 16, 16], [1, 16, 22]]}, "grids .* cannot give"),
        ({"vit_grid_thw": [[1, 8, 32]] * 2}, "drift is vit"),
        ({"quantization": "mixed_nvfp4"}, "quantization 'mixed_nvfp4'.*not supported.*no NVFP4"),
        ({"quantization": "fp8"}, "quantization 'fp8'.*not supported"),
        ({"execution_profile": "optimized"}, "execution_profile 'optimized'.*not supported"),
    ],
)
def test_metadata_that_does_not_fit(engines, edit, changes, message):
    edit(engines / METADATA, changes)
    with pytest.raises(PolicyError, match=message):
        load(LIBERO.checkpoint, engines)


def test_the_later_format_without_quantisation_loads(engines, edit):
    plain = {"quantization": "none", "execution_profile": "baseline", "vit_precision": "fp32"}
    edit(engines / METADATA, plain | {"optimized_action_head": False})
    (engines / "vit.engine").rename(engines / "vit_fp32.engine")
    LIBERO.assert_matches(load(LIBERO.checkpoint, engines), "bf16")


@pytest.mark.parametrize("name", ["action_head_constants.pt", "dit_nvfp4.engine"])
def test_a_later_format_is_known_by_its_files_too(tmp_path, name):
    (tmp_path / name).touch()
    with pytest.raises(PolicyError, match=rf"\({name}\), which are not supported"):
        load(LIBERO.checkpoint, tmp_path)


def test_choices_that_do_not_fit(engines):
    with pytest.raises(PolicyError, match="Set model_path to the checkpoint"):
        load(None, engines)
    with pytest.raises(PolicyError, match="in bf16, not fp16.*--precision fp16"):
        load(LIBERO.checkpoint, engines, precision="fp16")
    with pytest.raises(PolicyError, match="is a file. Set engine_dir to the folder"):
        load(LIBERO.checkpoint, engines / "dit_bf16.engine")
    with pytest.raises(PolicyError, match=r"another model .*max_action_dim 16 \(not 132\)"):
        tag = "oxe_droid_relative_eef_relative_joint"
        Policy.load(CHECKPOINTS / "base", tag, FULL, engines, BACKBONE)


def test_missing_engines(engines):
    (engines / "action_decoder.engine").unlink()
    with pytest.raises(PolicyError, match="lacks action_decoder.engine.*vit_llm_only, dit_only"):
        load(LIBERO.checkpoint, engines, allow_missing_engines=True)
    for name in ("vit.engine", "llm_bf16.engine"):
        (engines / name).unlink()
    with pytest.raises(PolicyError, match="lacks vit.engine, llm_bf16.engine"):
        load(LIBERO.checkpoint, engines, "vit_llm_only", allow_missing_engines=True)


def test_an_engine_that_does_not_load(engines):
    (engines / "vit.engine").write_text("of another TensorRT")
    with pytest.raises(PolicyError, match=r"vit.engine that tensorrt 10.14.1 cannot.*--onnx-dir"):
        load(LIBERO.checkpoint, engines)
    (engines / "dit_bf16.engine").write_text("llm")
    with pytest.raises(PolicyError, match=r"dit_bf16.engine has the tensors .*inputs_embeds"):
        load(LIBERO.checkpoint, engines, "dit_only")


def test_nothing_falls_back_to_the_cpu(tmp_path):
    shutil.copytree(EXPORT, tmp_path / "onnx")
    with pytest.raises(PolicyError, match=f"lacks dit_bf16.engine.*--onnx-dir {tmp_path}/onnx "):
        load(LIBERO.checkpoint, tmp_path, "dit_only")
    (tmp_path / "onnx" / "dit_bf16.engine").touch()
    with pytest.raises(PolicyError, match="need a CUDA device"):
        load(LIBERO.checkpoint, tmp_path / "onnx", "dit_only")


def test_other_folders_are_not_taken_for_nvidias(tmp_path):
    (tmp_path / "vit.engine").touch()
    assert not is_nvidia_bundle(tmp_path) and not is_nvidia_bundle(tmp_path / "absent")
    (tmp_path / "dit_bf16.engine").touch()
    assert is_nvidia_bundle(tmp_path)
    (tmp_path / "manifest.json").write_text('{"format": "groot_trt_ros bundle"}')
    assert not is_nvidia_bundle(tmp_path)


def test_the_doubles_additions_have_the_real_signatures():
    trt = pytest.importorskip("tensorrt_rtx")
    ours = inspect.signature(nvidia_double.ICudaEngine.get_tensor_profile_shape).parameters
    real = trt.ICudaEngine.get_tensor_profile_shape.__doc__.split("(")[1].split(")")[0]
    assert [part.split(":")[0] for part in real.split(", ")] == list(ours)
    assert "namespace: str" in trt.init_libnvinfer_plugins.__doc__


def test_nvidias_graphs_take_any_number_of_steps():
    policy = LIBERO.load(mode="dit_only", engine_dir=EXPORT, denoising_steps=2)
    assert error(policy, LIBERO.observation, reference=LIBERO.load(denoising_steps=2))[1] < WIDENED
    assert error(policy, LIBERO.observation)[1] > 10 * WIDENED
