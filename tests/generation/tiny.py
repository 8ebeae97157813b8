"""Small models with state, and onnxruntime's answers for a decoder."""

import json

import numpy as np
import onnx
import onnx.parser
import onnxruntime
from onnx import numpy_helper

from tenfold import testing

VOCABULARY, WIDTH, HEADS = 300, 16, 2


def assert_close(actual, expected):
    testing.assert_close([actual], [expected])


def parse(graph):
    return onnx.parser.parse_model('<ir_version: 9, opset_import: ["" : 18]>' + graph)


CACHE = """
cache (float[b, 2, s, 3] x, float[b, 2, p, 3] past, float[b, 4] h, int64[1] pick)
    => (float[b, 2, 1, 3] y, float[b, 2, t, 3] present, float[b, 4] next, float[b, 1] z) {
  new = Tanh(x)
  present = Concat<axis = 2>(past, new)
  axes = Constant<value_ints = [2]>()
  all = ReduceSum(present, axes)
  old = ReduceSumSquare(past, axes)
  y = Add(all, old)
  next = Cos(h)
  z = Gather<axis = 1>(next, pick)
}"""
"""One state grows and one does not. A bad `pick` fails after the first has been appended to."""

STATE = {"past": "present", "h": "next"}


def decoder(window=None, favourites=None):
    """Two layers in the manner of GPT-2. With a `window`, the second one's cache is cut to it.

    If there are `favourites`, the other tokens' logits are 0.
    """
    size, text, caches, presents = WIDTH // HEADS, "", "", ""
    for n in range(2):
        for kind in "key", "value":
            caches += f", float[batch, {HEADS}, seen, {size}] past_key_values_{n}_{kind}"
            presents += f", float[batch, {HEADS}, ?, {size}] present_{n}_{kind}"
            text += f"""
              {kind}{n}a = MatMul(x{n}, w_{kind}{n})
              {kind}{n}b = Reshape({kind}{n}a, split)
              {kind}{n}c = Transpose<perm = [0, 2, 1, 3]>({kind}{n}b)
              {kind}{n} = Concat<axis = 2>(past_key_values_{n}_{kind}, {kind}{n}c)
              present_{n}_{kind} = {f"Slice({kind}{n}, cut, end, two)" if window and n else f"Identity({kind}{n})"}"""
        text += f"""
          q{n}a = MatMul(x{n}, w_query{n})
          q{n}b = Reshape(q{n}a, split)
          q{n} = Transpose<perm = [0, 2, 1, 3]>(q{n}b)
          k{n} = Transpose<perm = [0, 1, 3, 2]>(key{n})
          s{n}a = MatMul(q{n}, k{n})
          length{n} = Shape<start = 2, end = 3>(key{n})
          from{n} = Neg(length{n})
          mask{n} = Slice({"near_mask" if window and n else "mask"}, from{n}, end, three)
          s{n}b = Add(s{n}a, mask{n})
          s{n} = Softmax<axis = -1>(s{n}b)
          a{n}a = MatMul(s{n}, value{n})
          a{n}b = Transpose<perm = [0, 2, 1, 3]>(a{n}a)
          a{n} = Reshape(a{n}b, join)
          r{n} = Add(x{n}, a{n})
          x{n + 1} = LayerNormalization(r{n}, w_norm{n})"""
    model = parse(f"""
      tiny (int64[batch, tokens] input_ids, int64[batch, total] attention_mask,
            int64[batch, tokens] position_ids{caches}) => (float[batch, tokens, {VOCABULARY}] logits{presents})
      <int64[4] split = {{0, 0, {HEADS}, {size}}}, int64[3] join = {{0, 0, {WIDTH}}}, int64 zero = {{0}},
       int64 one = {{1}}, int64[1] two = {{2}}, int64[1] three = {{3}}, int64[1] end = {{{2**63 - 1}}},
       int64[1] cut = {{{-(window or 1)}}}, int64 window = {{{window or 0}}}, int64[2] inner = {{1, 2}},
       int64[2] outer = {{1, 3}}, float keep = {{0}}, float drop = {{-1e30}}> {{
        words = Gather(w_words, input_ids)
        places = Gather(w_places, position_ids)
        x0 = Add(words, places)
        counts = CumSum(attention_mask, one)
        columns = Unsqueeze(counts, inner)
        numbers = Add(position_ids, one)
        rows = Unsqueeze(numbers, outer)
        back = Sub(rows, columns)
        earlier = GreaterOrEqual(back, zero)
        mask = Where(earlier, keep, drop)
        near = LessOrEqual(back, window)
        near_mask = Where(near, mask, drop)
        {text}
        logits = MatMul(x2, w_head)
      }}""")
    shapes = {"words": (VOCABULARY, WIDTH), "places": (700, WIDTH), "head": (WIDTH, VOCABULARY)}
    random = np.random.default_rng(0)
    for name in sorted({x for node in model.graph.node for x in node.input if x[:2] == "w_"}):
        shape = shapes.get(name[2:], (WIDTH,) if "norm" in name else (WIDTH, WIDTH))
        array = 0.5 * random.standard_normal(shape, np.float32)
        if name == "w_head" and favourites:
            array *= 4 * np.isin(np.arange(VOCABULARY), favourites)
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model


def in_halves(model):
    """The same graph with float16 for each float, and the lowest one for a number below that."""
    for port in *model.graph.input, *model.graph.output:
        if port.type.tensor_type.elem_type == onnx.TensorProto.FLOAT:
            port.type.tensor_type.elem_type = onnx.TensorProto.FLOAT16
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT:
            array = np.maximum(numpy_helper.to_array(tensor), -65504).astype(np.float16)
            tensor.CopyFrom(numpy_helper.from_array(np.asarray(array), tensor.name))
    return model


def hugging_face_folder(folder, model=None, **config):
    (folder / "onnx").mkdir(parents=True)
    onnx.save(model or decoder(), folder / "onnx" / "model.onnx")
    (folder / "config.json").write_text(json.dumps({"n_positions": 700, **config}))
    return folder


def logits_of(model, tokens, head_size=None):
    """onnxruntime's, for each of the tokens, from one call."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    session = onnxruntime.InferenceSession(source, options)
    known = {
        "input_ids": np.array([tokens]),
        "attention_mask": np.ones((1, len(tokens)), np.int64),
        "position_ids": np.arange(len(tokens))[None],
    }
    feeds = {}
    for x in session.get_inputs():
        if x.name in known:
            feeds[x.name] = known[x.name]
        else:
            size = x.shape[3] if isinstance(x.shape[3], int) else head_size
            dtype = np.float16 if x.type == "tensor(float16)" else np.float32
            feeds[x.name] = np.zeros((1, x.shape[1], 0, size), dtype)
    return session.run(["logits"], feeds)[0][0].astype(np.float32)


TEMPLATE = "{% for m in messages %}{{ bos_token }}{{ m.role[0] }}:{{ m.content }}{% endfor %}>"
END, START = 256, 257


def write_tokenizer(folder, **config):
    """A token's number is its byte. Those that follow the two special ones say their numbers."""
    special = {"<e>": END, "<s>": START}
    vocabulary = {f"<0x{n:02X}>": n for n in range(256)} | special
    vocabulary |= {f"({n})": n for n in range(258, VOCABULARY)}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    tokenizer = {
        "version": "1.0",
        **dict.fromkeys(["truncation", "padding", "normalizer", "pre_tokenizer", "post_processor"]),
        "added_tokens": [
            {"id": n, "content": s, "special": True, **flags} for s, n in special.items()
        ],
        "decoder": {"type": "Sequence", "decoders": [{"type": "ByteFallback"}, {"type": "Fuse"}]},
        "model": {"type": "BPE", "vocab": vocabulary, "merges": [], "byte_fallback": True},
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    config = {"eos_token": "<e>", "bos_token": {"content": "<s>"}, **config}
    (folder / "tokenizer_config.json").write_text(json.dumps(config), "utf-8-sig")


def speaking_folder(folder):
    """The model says only the tokens that are numbers."""
    hugging_face_folder(folder, decoder(favourites=range(258, VOCABULARY)))
    write_tokenizer(folder, chat_template=TEMPLATE)
    return folder


def scripted_folder(folder, script, **files):
    """After n tokens the model says script[n], and then the end token. Its second choice is "?"."""
    script = [*script, *[END] * 64][:64]
    model = parse(f"""
      g (int64[B, T] input_ids, float[B, P] past) => (float[B, T, {VOCABULARY}] logits, float[B, S] present)
      <int64 size = {{{VOCABULARY}}}, float[2] hot = {{0, 10}}, float[2] warm = {{0, 8}}, int64 second = {{63}},
       int64[64] script = {{{str(script)[1:-1]}}}> {{
        ids = Cast<to = 1>(input_ids)
        present = Concat<axis = 1>(past, ids)
        count = Shape<start = 1>(present)
        next = Gather(script, count)
        shape = Shape(input_ids)
        each = Expand(next, shape)
        best = OneHot(each, size, hot)
        other = OneHot(second, size, warm)
        logits = Add(best, other)
      }}""")
    onnx.save(model, folder / "model.onnx")
    write_tokenizer(folder)
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder
