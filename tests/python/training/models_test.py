"""patch_model on tiny random models, against the same models unpatched."""

import copy
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import tokenizers
import torch
import transformers
from tegula.torch import patch_model

EXAMPLE = Path(__file__).parents[3] / "examples/training/fine_tune.py"
IDS = torch.tensor([[3, 1, 4, 1, 5], [9, 2, 6, 5, 3]])


def tiny(family="qwen3", **options):
    sizes = {"vocab_size": 11, "hidden_size": 8, "intermediate_size": 6, "num_hidden_layers": 1, "head_dim": 4}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 1, "initializer_range": 0.5, "tie_word_embeddings": True}
    config = transformers.AutoConfig.for_model(family, **sizes | options)
    model = transformers.AutoModelForCausalLM.from_config(config)
    for each in model.parameters():
        if each.dim() == 1:
            torch.nn.init.uniform_(each, 0.5, 1.5)
    return model


def loss_and_gradients(model, **inputs):
    loss = model(IDS.to(model.device), labels=IDS.to(model.device), **inputs).loss
    return [loss, *torch.autograd.grad(loss * 0.3, [each for each in model.parameters() if each.requires_grad])]


def compare(plain, patched=None, tolerance=2e-5, **inputs):
    """Gives the names of Tegula's operators that the patched model ran, and "DecoderLayer" if it fused a layer."""
    patched = patch_model(copy.deepcopy(plain)) if patched is None else patched
    with torch.autograd.profiler.profile() as profile:
        actual = loss_and_gradients(patched, **inputs)
    torch.testing.assert_close(actual, loss_and_gradients(plain, **inputs), atol=tolerance, rtol=5 * tolerance)
    names = {event.name for event in profile.function_events}
    return {name.removeprefix("tegula::") for name in names if "tegula::" in name} | names & {"DecoderLayer"}


@pytest.mark.parametrize("family", ["llama", "qwen3"])
def test_a_step_runs_the_kernels_and_has_the_same_gradients(family, device):
    wanted = {"rms_norm_backward", "swiglu_backward", "rope", "attention_backward", "linear_cross_entropy_total"}
    plain = tiny(family, num_hidden_layers=2).to(device)
    assert wanted <= compare(plain, use_cache=True)
    fused = compare(plain)
    assert "DecoderLayer" in fused and "attention" not in fused


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_fused_layer_rounds_to_tf32_only_if_pytorch_does_on_cuda(monkeypatch):
    torch.manual_seed(0)
    layers = patch_model(tiny().cuda()).model

    def run(precision):
        monkeypatch.setattr(torch.backends.cuda.matmul, "fp32_precision", precision)
        hidden = layers(IDS.cuda(), use_cache=False).last_hidden_state
        return torch.cat([each.flatten() for each in (hidden, *torch.autograd.grad(hidden.sum(), layers.parameters()))])

    exact = run("ieee")
    assert 1e-5 < (run("tf32") - exact).norm() / exact.norm() < 2e-2


def test_a_fused_layer_keeps_frozen_weights_hooks_and_biases():
    plain = tiny()
    layer = plain.model.layers[0]
    for frozen in (layer.self_attn.q_proj, layer.self_attn.k_norm, layer.mlp.down_proj, plain.model.embed_tokens):
        frozen.requires_grad_(False)
    assert "DecoderLayer" in compare(plain)
    for part in (layer.mlp.act_fn, layer.self_attn.v_proj, layer.mlp, layer.post_attention_layernorm):
        with part.register_forward_hook(lambda module, inputs, result: 2 * result):
            assert "DecoderLayer" not in compare(plain)
    assert "DecoderLayer" not in compare(tiny(attention_bias=True))


@pytest.mark.parametrize(
    ("options", "inputs", "is_our_attention"),
    [
        ({}, {"attention_mask": torch.ones(2, 5), "num_items_in_batch": torch.tensor(3)}, True),
        ({}, {"shift_labels": IDS.flip(1), "ignore_index": 5}, True),
        ({}, {"attention_mask": torch.tensor([[0, 0, 1, 1, 1], [1, 1, 1, 1, 0]])}, False),
        ({}, {"position_ids": torch.tensor([[0, 1, 0, 1, 2]] * 2), "use_cache": False}, False),
        ({}, {"is_causal": False}, False),
        ({"use_sliding_window": True, "sliding_window": 2, "max_window_layers": 0}, {}, False),
        ({"rope_parameters": {"rope_type": "linear", "factor": 2.0, "rope_theta": 10.0}}, {}, True),
        ({"attn_implementation": "eager"}, {"output_attentions": True}, False),
    ],
)
def test_masks_positions_and_options_keep_their_meaning(options, inputs, is_our_attention):
    for use_cache in {inputs.get("use_cache", True), False}:
        ran = compare(tiny(**options), **inputs | {"use_cache": use_cache})
        assert (("attention" if use_cache else "DecoderLayer") in ran) == is_our_attention


def test_checkpointing_autocast_and_a_hook_on_the_head():
    plain = tiny()
    plain.gradient_checkpointing_enable()
    assert "DecoderLayer" in compare(plain)
    with torch.autocast("cpu", torch.bfloat16):
        assert "attention" in compare(plain, tolerance=0.05)
    plain.lm_head.register_forward_hook(lambda module, inputs, logits: 2 * logits)
    assert "linear_cross_entropy_total" not in compare(plain)


def test_a_patched_model_compiles_into_one_graph():
    plain = tiny(use_cache=False)
    patched = patch_model(copy.deepcopy(plain))
    compiled = torch.compile(patched, fullgraph=True, backend="aot_eager")
    assert "attention_backward" in compare(plain, compiled)


def test_a_copy_generates_and_is_saved_as_before(tmp_path):
    plain = tiny().eval()
    patched = copy.deepcopy(patch_model(patch_model(copy.deepcopy(plain))))
    options = {"max_new_tokens": 2, "do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    torch.testing.assert_close(patched.generate(IDS, **options).logits, plain.generate(IDS, **options).logits)
    patched.save_pretrained(tmp_path)
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    torch.testing.assert_close(loaded(IDS).logits, patched(IDS, labels=IDS).logits)


def test_other_models_are_refused_and_left_as_they_were():
    with pytest.raises(TypeError, match="the model is a Linear"):
        patch_model(torch.nn.Linear(1, 1))
    with pytest.raises(NotImplementedError, match="hidden_act is 'gelu'"):
        patch_model(tiny(hidden_act="gelu"))
    with pytest.raises(NotImplementedError, match="rope_type is 'dynamic'"):
        patch_model(tiny(rope_parameters={"rope_type": "dynamic", "factor": 2.0, "rope_theta": 10.0}))
    model = tiny()
    model.model.norm.forward = lambda x: x
    with pytest.raises(ValueError, match="replaced the forward of model.norm"):
        patch_model(model)
    assert "forward" not in vars(model)


def test_the_example_follows_pytorch_on_two_processes(tmp_path):
    tiny("llama").save_pretrained(tmp_path)
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({str(n): n for n in range(11)}, "0"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(tmp_path)
    (tmp_path / "text").write_text("3 1 4 1 5 9 2 6")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    torchrun += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    options = [f"--model={tmp_path}", f"--text={tmp_path}/text", "--steps=3", "--tokens=4", "--learning-rate=0.05"]
    settings = os.environ | {"CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo", "HF_HUB_OFFLINE": "1"}
    result = subprocess.run([*torchrun, EXAMPLE, *options], env=settings, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    steps = re.findall(r"Tegula (\S+), PyTorch (\S+)", result.stdout)
    ours, theirs = ([float(each) for each in side] for side in zip(*steps, strict=True))
    assert ours == pytest.approx(theirs, abs=1e-3) and len(ours) == 3 and ours[2] < ours[0]
