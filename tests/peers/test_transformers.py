"""Text against transformers itself, and the graphs of onnxruntime-genai's builder against both."""

import json

import numpy as np
import pytest

import tenfold
from tenfold.generation.files import DecoderFiles
from tenfold.testing import assert_close

transformers = pytest.importorskip("transformers", reason="see make test-peers")
genai, torch = pytest.importorskip("onnxruntime_genai"), pytest.importorskip("torch")
pytestmark = pytest.mark.slow

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENS = np.random.default_rng(0).integers(3, 500, 330).tolist()
SMALL = {
    "hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2, "num_attention_heads": 4,
    "num_key_value_heads": 2, "vocab_size": 512, "max_position_embeddings": 1024,
    "initializer_range": 0.1, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0,
}  # fmt: skip
LONG = {
    "short_factor": [1.0] * 16,
    "long_factor": [4.0] * 16,
    "original_max_position_embeddings": 300,
}
QWEN35 = {
    "head_dim": 32, "linear_key_head_dim": 16, "linear_value_head_dim": 16, "linear_num_key_heads": 2,
    "linear_num_value_heads": 4, "layer_types": ["linear_attention", "full_attention"],
    "rope_parameters": {
        "rope_type": "default", "rope_theta": 1e4, "partial_rotary_factor": 0.5,
        "mrope_section": [3, 3, 2], "mrope_interleaved": True,
    },
}  # fmt: skip
HYBRID = {"layer_types": ["conv", "full_attention"]}
EXPERTS = {
    "num_dense_layers": 1,
    "num_experts": 8,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 64,
}
CONFIGS = {
    "lfm2": lambda: transformers.Lfm2Config(**SMALL, **HYBRID),
    "lfm2_moe": lambda: transformers.Lfm2MoeConfig(**SMALL, **HYBRID, **EXPERTS),
    "qwen3_5": lambda: transformers.Qwen3_5Config(
        text_config=SMALL | QWEN35,
        vision_config={"depth": 1, "hidden_size": 32, "num_heads": 2, "out_hidden_size": 128},
    ),
    "longrope": lambda: transformers.Phi3Config(
        **SMALL,
        original_max_position_embeddings=300,
        rope_parameters={"rope_type": "longrope", "type": "longrope", "rope_theta": 1e4, **LONG},
    ),
    "gpt2": lambda: transformers.GPT2Config(
        vocab_size=512, n_embd=32, n_layer=2, n_head=2, bos_token_id=1, eos_token_id=2
    ),
}


@pytest.mark.parametrize("name", CONFIGS)
def test_safetensors_give_the_logits_of_transformers_and_of_the_builder(name, tmp_path):
    torch.manual_seed(0)
    is_multimodal = hasattr(config := CONFIGS[name](), "vision_config")
    kind = (
        transformers.AutoModelForImageTextToText
        if is_multimodal
        else transformers.AutoModelForCausalLM
    )
    (model := kind.from_config(config).eval()).save_pretrained(tmp_path)
    transformers.AutoTokenizer.from_pretrained(SMOLLM2).save_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    config["auto_map"] = dict.fromkeys(["AutoConfig", "AutoModelForCausalLM"], "own.Model")
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")

    decoder, exported = tenfold.Decoder(tmp_path), DecoderFiles(tmp_path).graph.parent
    assert not (tmp_path / "ran").exists()
    for start, end in (0, 330), (20, 21), (21, 300), (300, 301), (301, 302):
        decoder.rewind(start)
        found = decoder.feed(TOKENS[start:end])
        with torch.no_grad():
            assert_close([found], [model(torch.tensor([TOKENS[:end]])).logits[0, -1].numpy()])
    if name not in ("gpt2", "longrope"):  # The builder lacks one, and misreads the other.
        peer = genai.Model(str(exported))
        generator = genai.Generator(peer, genai.GeneratorParams(peer))
        generator.append_tokens(TOKENS[:end])
        assert_close([found], [generator.get_logits().ravel()])


TOOLS = [
    {"type": "function", "function": {"name": "wetter", "description": "<é>", "parameters": {}}}
]
TEMPLATE = """{% if tools is not none %}{{ tools | tojson(indent=1) }}{% endif %}
{% for m in messages %}
  {% generation %}<turn>{{ m.role }}: {{ m.content }}{{ eos_token }}{% endgeneration %}
{% endfor %}<turn>assistant:"""


def test_the_text_of_a_real_model(tmp_path):
    model = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype="float32")
    messages = [{"role": "user", "content": "Why is the sky blue? 🌍"}]

    def check(decoder, tokenizer, config, tools=None):
        prompt = tokenizer.apply_chat_template(
            messages, tools, add_generation_prompt=True, return_tensors="pt"
        )
        tokens = model.generate(
            **prompt, generation_config=config, max_new_tokens=24, tokenizer=tokenizer
        )
        said, made = (
            tokens[0, prompt["input_ids"].shape[1] :],
            decoder.generate(messages, 24, tools=tools),
        )
        text, ends = "".join(made), int(made.reason == "end")
        assert text == tokenizer.decode(said[: len(said) - ends], skip_special_tokens=True)
        assert made._sequence == tokens[0].tolist()

    decoder = tenfold.Decoder(SMOLLM2)
    check(decoder, transformers.AutoTokenizer.from_pretrained(SMOLLM2), model.generation_config)

    files = decoder._files
    for file in files.graph.parent.glob("model.onnx*"):
        (tmp_path / file.name).hardlink_to(file)
    for name, text in files.companions().items():
        (tmp_path / name).write_text(text)
    (tmp_path / "chat_template.jinja").write_text(TEMPLATE)
    settings = files.files.json("tokenizer_config.json")
    settings["added_tokens_decoder"]["29"] = {"content": "-", "special": True}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings | {"pad_token": "turn"}))
    for settings in [
        {"repetition_penalty": 1.4, "no_repeat_ngram_size": 2, "suppress_tokens": [30]},
        {"eos_token_id": [28, 30], "min_new_tokens": 9, "bad_words_ids": [[6376, 314]]},
        {"stop_strings": ["e b"], "begin_suppress_tokens": [378], "sequence_bias": [[[260], -2.0]]},
    ]:
        (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": 2} | settings))
        config = transformers.GenerationConfig.from_pretrained(tmp_path)
        check(
            tenfold.Decoder(tmp_path),
            transformers.AutoTokenizer.from_pretrained(tmp_path),
            config,
            TOOLS,
        )
