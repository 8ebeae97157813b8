import json
import subprocess
import sys
from functools import partial

import numpy as np
import onnx
import onnxruntime
import pytest

import tenfold
from tenfold.compiler import driver
from tenfold.compiler.request import Options, Request
from tenfold.dialects import nn, text
from tenfold.generation.files import DecoderFiles
from tenfold.tools.main import main
from tests.generation import tiny
from tests.generation.tiny import assert_close

TOKENS = np.random.default_rng(1).integers(0, tiny.VOCABULARY, 600).tolist()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny.hugging_face_folder(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="module")
def expected():
    return tiny.logits_of(tiny.decoder(), TOKENS)


def check_splits_and_rewinds(decoder, expected):
    for ends in [600], [1, 2, 3, 10, 11, 300, 556, 557], [256, 513]:
        decoder.rewind(0)
        for start, end in zip([0, *ends], ends, strict=False):
            assert_close(decoder.feed(TOKENS[start:end]), expected[end - 1])
    decoder.rewind(40)
    decoder.feed([5, 6, 7])
    decoder.rewind(42)
    decoder.rewind(40)
    assert_close(decoder.feed(TOKENS[40:42]), expected[41])


def test_logits_however_the_tokens_are_split(folder, expected):
    check_splits_and_rewinds(tenfold.Decoder(folder), expected)


@pytest.mark.gpu
def test_on_a_gpu_and_from_a_folder_for_one(folder, expected, tmp_path):
    check_splits_and_rewinds(tenfold.Decoder(folder, target="cuda"), expected)
    assert main(["compile", str(folder), "--target", "cuda-sm80", "-o", str(tmp_path / "out")]) == 0
    assert_close(tenfold.Decoder(tmp_path / "out", device=0).feed(TOKENS[:9]), expected[8])


def test_a_cache_that_keeps_a_window(tmp_path):
    model = tiny.decoder(window=5)
    decoder = tenfold.Decoder(tiny.hugging_face_folder(tmp_path, model))
    check_splits_and_rewinds(decoder, tiny.logits_of(model, TOKENS))


def test_errors_leave_the_state_whole(folder, expected):
    decoder = tenfold.Decoder(folder / "onnx" / "model.onnx", context=8)
    decoder.feed(TOKENS[:5])
    for tokens, message in [
        ([1, 2, 3, 4], "context is full"),
        ([1, 300], "token 300 is outside the vocabulary"),
        ([-1], "token -1 is outside the vocabulary"),
        ([2**70], "outside the vocabulary"),
        ([], "at least one token"),
        ([1.0], "list of integers"),
        ("text", "list of integers"),
    ]:
        with pytest.raises(tenfold.InputError, match=message):
            decoder.feed(tokens)
    for length in 6, -1:
        with pytest.raises(tenfold.InputError, match="length must be an integer from 0 to 5"):
            decoder.rewind(length)
    assert_close(decoder.feed(np.array(TOKENS[5:8])), expected[7])


def test_a_prompt_that_fails_in_a_later_chunk_is_forgotten(folder, expected):
    (config := folder / "config.json").write_text("{}")
    decoder = tenfold.Decoder(folder)
    config.write_text('{"n_positions": 700}')
    decoder.feed(TOKENS[:3])
    with pytest.raises(tenfold.InputError, match="out of range"):
        decoder.feed([1] * 800)
    assert_close(decoder.feed(TOKENS[3:5]), expected[4])
    with pytest.raises(tenfold.InputError, match="exceed 700"):
        tenfold.Decoder(folder).feed([1] * 800)


def test_the_names_and_sizes_of_a_genai_config(tmp_path, expected):
    model = tiny.decoder()
    for port in *model.graph.input, *model.graph.output:
        if port.name.startswith("past"):
            port.type.tensor_type.shape.dim[3].dim_param = "kv_cache_dim"
    source = onnx.printer.to_text(model).replace("past_key_values_", "old").replace("present_", "n")
    renamed = onnx.parser.parse_model(source.replace("input_ids", "ids"))
    renamed.graph.ClearField("initializer")
    renamed.graph.initializer.extend(model.graph.initializer)
    onnx.save(renamed, tmp_path / "graph.onnx")
    inputs = {"input_ids": "ids", "past_key_names": "old%d_key", "past_value_names": "old%d_value"}
    outputs = {"present_key_names": "n%d_key", "present_value_names": "n%d_value"}
    decoder = {"filename": "graph.onnx", "head_size": 8, "inputs": inputs, "outputs": outputs}
    (tmp_path / "genai_config.json").write_text(json.dumps({"model": {"decoder": decoder}}))
    assert_close(tenfold.Decoder(tmp_path).feed(TOKENS[:9]), expected[8])


def test_missing_and_wrong_files(tmp_path):
    def expect(message, path=tmp_path):
        with pytest.raises(tenfold.ModelError, match=message):
            tenfold.Decoder(path)

    expect("no such file or folder", tmp_path / "nothing")
    expect(r"there is no model\.onnx")
    onnx.save(tiny.parse(tiny.CACHE), tmp_path / "model.onnx")
    expect("this is not a decoder")
    (config := tmp_path / "genai_config.json").write_text("{")
    expect("not valid JSON")
    config.write_text('{"model": {"decoder": {"filename": "gone.onnx"}}}')
    expect(r"gone\.onnx: cannot read")


def ops_before(stage, folder):
    path = folder / "onnx" / "model.onnx"
    request = DecoderFiles(path).request(Request(path, options=Options("generic")))
    module = driver.load(request)
    for step in driver.stages(request.options):
        if step.name == stage:
            return list(module.walk())
        step.apply(text.new_context(), module)


def test_caches_are_appended_to_and_only_the_last_logits_computed(folder):
    ops = ops_before("select-schedules", folder)
    assert sum(isinstance(op, nn.Append) for op in ops) == 4
    for kind in nn.MatMul, nn.LayerNorm:
        assert [op for op in ops if isinstance(op, kind)][-1].result.type.static_shape


GROUPED = """
grouped (int64[batch, tokens] input_ids, int64[batch, total] attention_mask,
         float[batch, 1, seen, 16] past_key, float[batch, 1, seen, 16] past_value)
    => (float[batch, tokens, 300] logits, float[batch, 1, ?, 16] present_key,
        float[batch, 1, ?, 16] present_value) <int64[1] ones = {1}, int64 one = {1}> {
  x = Gather(words, input_ids)
  counts = ReduceSum(attention_mask, ones)
  lasts = Sub(counts, one)
  last = Cast<to = 6>(lasts)
  shape = Shape(attention_mask)
  length = Gather(shape, one)
  total = Cast<to = 6>(length)
  y, present_key, present_value = com.microsoft.GroupQueryAttention
      <num_heads = 2, kv_num_heads = 1, do_rotary = 1>(x, "", "", past_key, past_value, last, total, cos, sin)
  logits = MatMul(y, head)
}"""


def grouped():
    model, random = tiny.parse(GROUPED), np.random.default_rng(0)
    model.opset_import.add(domain="com.microsoft", version=1)
    shapes = {"words": (300, 64), "head": (32, 300), "cos": (700, 8), "sin": (700, 8)}
    for name, shape in shapes.items():
        array = 0.5 * random.standard_normal(shape, np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


@pytest.mark.parametrize("build", [tiny.decoder, grouped])
def test_a_cache_of_halves_grows_in_place_and_is_read_where_it_lies(build, tmp_path):
    folder = tiny.hugging_face_folder(tmp_path, model := tiny.in_halves(build()))
    ops = ops_before("bufferize", folder)
    buffers = [op.result.type for op in ops if isinstance(op, nn.Append)]
    assert [each.dtype for each in buffers] == [np.float16] * (len(model.graph.output) - 1)
    stored = [op.result for op in ops if isinstance(op, nn.Fused | nn.Cast | nn.Slice)]
    stored = [x.type for x in stored if x.owner.parent_op().name == "func.func"]
    caches = {(*each.shape[:2], each.shape[3]) for each in buffers}
    copies = [each for each in stored if (*each.shape[:2], *each.shape[3:]) in caches]
    assert not [each for each in copies if "past" in each.size.names]

    decoder, expected = tenfold.Decoder(folder), tiny.logits_of(model, TOKENS[:40])
    for start, end in (0, 1), (1, 38), (38, 39), (39, 40):
        found, wanted = decoder.feed(TOKENS[start:end]), expected[end - 1]
        np.testing.assert_allclose(found, wanted, 0, 2**-9 * np.abs(wanted).max())


def test_a_warm_start_imports_little(folder):
    tenfold.Decoder(folder)
    program = f"""import sys, tenfold
tenfold.Decoder({str(folder)!r}).feed([1, 2])
assert not {{"xdsl", "onnx", "tokenizers", "jinja2"}} & sys.modules.keys()"""
    subprocess.run([sys.executable, "-c", program], check=True)


def check_forks(decoder, expected, lengths):
    forks = [decoder.fork() for _ in lengths]
    for step in range(3):
        counts = lengths if step == 0 else [1] * len(lengths)
        ends = [length + step for length in lengths]
        rows = tenfold.feed_many(
            forks, [TOKENS[e - n : e] for e, n in zip(ends, counts, strict=True)]
        )
        assert_close(rows, expected[np.subtract(ends, 1)])
    # Other company, a rewind, and a fork of a fork.
    forks[0].rewind(1)
    rows = tenfold.feed_many([forks[1].fork(), forks[0]], [TOKENS[ends[1] :][:1], TOKENS[1:2]])
    assert_close(rows, expected[[ends[1], 1]])
    assert_close(forks[1].feed(TOKENS[ends[1] :][:2]), expected[ends[1] + 1])


@pytest.mark.parametrize("target", ["native", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_forks_take_their_steps_together_at_their_own_lengths(folder, expected, target):
    decoder = tenfold.Decoder(folder, target=target)
    check_forks(decoder, expected, [1, 7, 3, 300, 1, 2, 9, 4, 20, 5, 6])
    assert decoder._context.program._batch


@pytest.mark.slow
@pytest.mark.parametrize("build", [grouped, partial(tiny.decoder, window=5)])
def test_forks_of_other_caches(build, tmp_path):
    decoder = tenfold.Decoder(tiny.hugging_face_folder(tmp_path, model := build()))
    check_forks(decoder, tiny.logits_of(model, TOKENS[:40]), [8, 2, 20])


def test_forks_of_a_compiled_folder_or_a_replaced_model_step_one_by_one(folder, expected, tmp_path):
    assert main(["compile", str(folder), "-o", str(tmp_path / "out")]) == 0
    check_forks(tenfold.Decoder(tmp_path / "out"), expected, [2, 5])
    decoder = tenfold.Decoder(tiny.hugging_face_folder(tmp_path / "own"))
    onnx.save(tiny.decoder(favourites=[1]), tmp_path / "own/onnx/model.onnx")
    check_forks(decoder, expected, [2, 5])


def test_a_wrong_list_for_one_decoder_leaves_all_as_they_were(folder, expected):
    first = tenfold.Decoder(folder)
    first.feed(TOKENS[:2])
    both = [first, first.fork()]
    for decoders, tokens in (both, [[1], [300]]), (both, [[1]]), ([first] * 2, [[1]] * 2), ([], []):
        with pytest.raises(tenfold.InputError):
            tenfold.feed_many(decoders, tokens)
    assert_close(tenfold.feed_many(both, [TOKENS[2:4]] * 2), expected[[3, 3]])


SWITCHING = """
g (int64[B, T] input_ids, int64[B, T] position_ids, float[B, P] past) => (float[B, T, 300] logits, float[B, S] present)
  <int64[1] last = {2}, int64 limit = {280}, float short = {0.01}, float long = {0.0025}> {
  newest = ReduceMax<keepdims = 0>(position_ids)
  is_long = GreaterOrEqual(newest, limit)
  rate = CHOICE
  positions = Cast<to = 1>(position_ids)
  angles = Mul(positions, rate)
  turned = Sin(angles)
  ids = Cast<to = 1>(input_ids)
  keys = Mul(ids, turned)
  present = Concat<axis = 1>(past, keys)
  mean = ReduceMean<keepdims = 0>(present)
  column = Unsqueeze(ids, last)
  row = Constant<value_floats = ROW>()
  scaled = Mul(mean, row)
  logits = Add(column, scaled)
}""".replace("ROW", str(np.linspace(1, 2, 300).tolist()))
BRANCH = """If(is_long) <then_branch = a () => (float r1) { r1 = Identity(long) },
                         else_branch = b () => (float r2) { r2 = Identity(short) }>"""


@pytest.mark.parametrize("choice", [BRANCH, "Where(is_long, long, short)"], ids=["if", "where"])
def test_a_model_that_reads_a_long_sequence_in_another_way(choice, tmp_path):
    folder = tiny.hugging_face_folder(
        tmp_path, model := tiny.parse(SWITCHING.replace("CHOICE", choice))
    )
    decoder, session = (
        tenfold.Decoder(folder),
        onnxruntime.InferenceSession(model.SerializeToString()),
    )
    for start, end in (
        (0, 590),
        (270, 280),
        (280, 281),
        (281, 282),
        (100, 101),
        (101, 400),
        (279, 281),
    ):
        decoder.rewind(start)
        feeds = {
            "input_ids": [TOKENS[:end]],
            "position_ids": [range(end)],
            "past": np.zeros((1, 0), "f"),
        }
        (wanted,) = session.run(["logits"], {name: np.array(x) for name, x in feeds.items()})
        assert_close(decoder.feed(TOKENS[start:end]), wanted[0, -1])
    assert main(["compile", str(folder), "-o", str(tmp_path / "out")]) == 0
    (stream := tenfold.load(tmp_path / "out").stream()).run(None, {"input_ids": [TOKENS[:280]]})
    with pytest.raises(tenfold.InputError, match="at 281 tokens this model must read the whole"):
        stream.run(None, {"input_ids": [[1]]})


def test_a_model_whose_state_does_not_grow(tmp_path):
    model = tiny.parse("""
      g (int64[B, T] input_ids, float[B, 2] past_state) => (float[B, T, 2] logits, float[B, 2] present_state)
        <float[2, 2] table = {1, -2, 0.5, 3}, float decay = {0.5}> {
        x = Gather(table, input_ids)
        present_state, logits = Scan(past_state, x) <num_scan_inputs = 1, scan_input_axes = [1],
          scan_output_axes = [1], body = step (float[B, 2] h, float[B, 2] u) => (float[B, 2] h2, float[B, 2] y) {
            kept = Mul(h, decay)
            h2 = Add(kept, u)
            y = Identity(h2)
          }>
      }""")
    decoder = tenfold.Decoder(tiny.hugging_face_folder(tmp_path, model))
    assert decoder.feed([0, 1]).tolist() == [1, 2]
    other = decoder.fork()
    decoder.rewind(1)
    assert (decoder.feed([0]).tolist(), other.feed([0]).tolist()) == ([1.5, -3], [1.5, -1])


def test_a_merged_graph_whose_cached_branch_lacks_the_causal_mask(tmp_path):
    model = tiny.parse("""
      g (int64[b, s] input_ids, float[b, p, 3] past_0, float[b, p, 3] past_1, bool[1] use_cache_branch)
        => (float[b, s, 3] logits, float[b, t, 3] present_0, float[b, t, 3] present_1)
        <int64[1] one = {1}, int64 axis = {1}, float[3, 3] table = {1, 0, 0, 0, 1, 0, 0, 0, 1}> {
        words = Gather(table, input_ids)
        present_0 = Concat<axis = 1>(past_0, words)
        hidden = If(use_cache_branch) <
          then_branch = a () => (float[b, s, 3] x) { all = ReduceSum(present_0, one) x = Add(words, all) },
          else_branch = c () => (float[b, s, 3] y) { before = CumSum(words, axis) y = Add(words, before) }>
        present_1 = Concat<axis = 1>(past_1, hidden)
        seen = ReduceSum(present_1, one)
        logits = Add(hidden, seen)
      }""")
    decoder = tenfold.Decoder(tiny.hugging_face_folder(tmp_path, model))
    assert decoder.feed([0, 1, 2]).tolist() == [5, 4, 4]


def test_the_tools_take_a_language_models_folder(folder, capsys):
    def report(*arguments):
        assert main([*arguments, str(folder), "--json"]) == 0
        out, err = capsys.readouterr()
        assert "input_ids" in err
        return json.loads(out)

    assert report("bench", "--runs", "2")["runs"] == 2
    assert report("check", "--hint", "past=3", "--passes", "optimize")["ok"]
    kernels = report("profile", "--runs", "1")["kernels"]
    (lookup,) = [each for each in kernels if "gather" in each["kernel"]]
    assert lookup["traffic"] < 4 * 8 * tiny.WIDTH
