"""Tenfold, onnxruntime-genai and llama.cpp behind one interface, which reads tokens and gives logits."""

import ctypes
import json
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.cases import Array
from benchmarks.runtimes import peak_memory


class Engine(NamedTuple):
    feed: Callable[[Sequence[int]], Array]
    reset: Callable[[], None]


def open_tenfold(path: Path, threads: int, context: int) -> Engine:
    import tenfold

    decoder = tenfold.Decoder(path, threads=threads, context=context)
    return Engine(decoder.feed, lambda: decoder.rewind(0))


def open_genai(path: Path, threads: int, context: int) -> Engine:
    import onnxruntime_genai as genai

    config = genai.Config(str(path))
    options = {"session_options": {"intra_op_num_threads": threads}}
    config.overlay(json.dumps({"model": {"decoder": options}}))
    params = genai.GeneratorParams(model := genai.Model(config))
    params.set_search_options(max_length=context)
    generator = genai.Generator(model, params)

    def feed(tokens: Sequence[int]) -> Array:
        generator.append_tokens(np.array(tokens, np.int32))
        return generator.get_logits()[0, -1]

    return Engine(feed, lambda: (model, generator.rewind_to(0))[1])


def open_llama(path: Path, threads: int, context: int) -> Engine:
    """`path` is a GGUF file. Apart from the threads and the context, the settings are its defaults."""
    import llama_cpp as llama

    llama.llama_log_set(quiet := llama.llama_log_callback(lambda *_: None), None)
    llama.llama_backend_init()
    model = llama.llama_model_load_from_file(bytes(path), llama.llama_model_default_params())
    params = llama.llama_context_default_params()
    params.n_ctx, params.n_batch = context, context
    params.n_threads = params.n_threads_batch = threads
    state = llama.llama_init_from_model(model, params)
    vocabulary = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model))

    def feed(tokens: Sequence[int], _keep: object = quiet) -> Array:
        ids = (ctypes.c_int32 * len(tokens))(*tokens)
        if status := llama.llama_decode(state, llama.llama_batch_get_one(ids, len(tokens))):
            raise RuntimeError(f"llama_decode failed with the status {status}")
        return np.ctypeslib.as_array(llama.llama_get_logits_ith(state, -1), [vocabulary])

    return Engine(feed, lambda: llama.llama_memory_clear(llama.llama_get_memory(state), False))


OPENERS = {"tenfold": open_tenfold, "onnxruntime-genai": open_genai, "llama.cpp": open_llama}


class Session:
    """What a worker's process does on request."""

    peak_memory = staticmethod(peak_memory)

    def __init__(self, runtime: str) -> None:
        self.opener = OPENERS[runtime]

    def open(self, path: Path, threads: int, context: int) -> float:
        """Returns the seconds that it took, with the import."""
        start = time.perf_counter()
        self.engine = self.opener(path, threads, context)
        return time.perf_counter() - start

    def time(self, prompt: Sequence[int], following: Sequence[int]) -> tuple[float, float, Array]:
        """The tokens a second of the prompt and of those that follow singly, and the last logits."""
        start = time.perf_counter()
        logits = self.engine.feed(prompt)
        middle = time.perf_counter()
        for token in following:
            logits.argmax()
            logits = self.engine.feed([token])
        end, logits = time.perf_counter(), logits.copy()
        self.engine.reset()
        return len(prompt) / (middle - start), len(following) / (end - middle), logits


def write_gguf(folder: Path, path: Path) -> None:
    """Random Q4_0 weights, in the shapes of a Llama or Qwen3 model in onnxruntime-genai's layout."""
    import gguf
    import onnx

    config = json.loads((folder / "genai_config.json").read_bytes())["model"]
    decoder, family = config["decoder"], config["type"]
    hidden, head = decoder["hidden_size"], decoder["head_size"]
    queries, keys = (head * decoder[f"num_{kind}_heads"] for kind in ("attention", "key_value"))
    nodes = onnx.load(folder / "model.onnx", load_external_data=False).graph.node
    gate = next(node for node in nodes if "gate_proj" in node.name)
    inner = next(attribute.i for attribute in gate.attribute if attribute.name == "N")

    writer, rng = gguf.GGUFWriter(path, family), np.random.default_rng(0)
    writer.add_context_length(config["context_length"])
    writer.add_embedding_length(hidden)
    writer.add_block_count(decoder["num_hidden_layers"])
    writer.add_feed_forward_length(inner)
    writer.add_head_count(queries // head)
    writer.add_head_count_kv(keys // head)
    writer.add_key_length(head)
    writer.add_value_length(head)
    writer.add_rope_dimension_count(head)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("none")

    def add(name: str, *shape: int) -> None:
        if len(shape) == 1:
            return writer.add_tensor(f"{name}.weight", np.ones(shape, np.float32))
        blocks = rng.integers(0, 256, (shape[0], shape[1] // 32, 18), np.uint8)
        blocks[..., :2] = np.float16([0.004]).view(np.uint8)
        kind = gguf.GGMLQuantizationType.Q4_0
        writer.add_tensor(f"{name}.weight", blocks.reshape(shape[0], -1), raw_dtype=kind)

    layer = {
        "attn_norm": [hidden], "attn_q": [queries, hidden], "attn_k": [keys, hidden],
        "attn_v": [keys, hidden], "attn_output": [hidden, queries], "ffn_norm": [hidden],
        "ffn_gate": [inner, hidden], "ffn_up": [inner, hidden], "ffn_down": [hidden, inner],
    }  # fmt: skip
    if any("q_norm" in node.name for node in nodes):
        layer |= {"attn_q_norm": [head], "attn_k_norm": [head]}
    add("token_embd", config["vocab_size"], hidden)
    add("output_norm", hidden)
    for number in range(decoder["num_hidden_layers"]):
        for name, shape in layer.items():
            add(f"blk.{number}.{name}", *shape)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
