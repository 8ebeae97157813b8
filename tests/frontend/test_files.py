import contextlib
import hashlib
import random
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from safetensors.numpy import save_file

import tenfold
from tenfold.dialects.nn.constants import weight_store
from tenfold.dialects.text import print_module
from tenfold.frontend.saving import save_module
from tenfold.frontend.sources import load_module
from tenfold.support import stamps
from tests.frontend.models import function, model, run

W = np.arange(600, dtype=np.float32).reshape(2, 300)


def weighted():
    source = model("(float[n, 2] x) => (y) { y = MatMul (x, w) }")
    source.graph.initializer.append(numpy_helper.from_array(W, "w"))
    return source


def is_right(source):
    return (run(source, x=np.eye(2, dtype=np.float32))[0] == W).all()


def save_apart(folder, location="weights.bin"):
    """Writes model.onnx, whose weight is said to be at `location`, and weights.bin."""
    folder.mkdir(exist_ok=True)
    source = weighted()
    onnx.external_data_helper.set_external_data(source.graph.initializer[0], location)
    source.graph.initializer[0].ClearField("raw_data")
    (folder / "model.onnx").write_bytes(source.SerializeToString())
    (folder / "weights.bin").write_bytes(W.tobytes())
    return folder / "model.onnx"


def test_weights_are_mapped_from_the_model_file(tmp_path):
    source = weighted()
    source.graph.initializer[0].data_location = onnx.TensorProto.DEFAULT  # As onnx.load leaves it.
    onnx.save(source, path := tmp_path / "a modèl.onnx")
    array = weight_store(load_module(path))["w"]
    assert (array == W).all() and not array.flags.owndata and not array.flags.writeable
    assert is_right(path)


def test_printed_ir_runs_on_the_weights_of_the_onnx_file(tmp_path):
    text = print_module(load_module(path := save_apart(tmp_path)))
    (printed := tmp_path / "MODEL.MLIR").write_text("\ufeff" + text, "utf-8", newline="\r\n")
    assert is_right(printed)
    with stamps.recording() as noted:
        weight_store(load_module(printed))["w"]
    assert list(map(Path, noted)) == [printed, path, tmp_path / "weights.bin"]


@pytest.mark.parametrize("kind", ["onnx", "external", "safetensors"])
def test_saved_ir_refuses_other_weights(tmp_path, kind):
    ir, source = tmp_path / "tuned.mlir", save_apart(tmp_path)
    if kind == "safetensors":
        save_module(load_module(source), ir)
    else:
        if kind == "onnx":
            onnx.save(weighted(), source)
        ir.write_text(print_module(load_module(source)))
    ir.write_text(print_module(load_module(ir)))
    assert is_right(ir)
    names = {"onnx": "model.onnx", "external": "weights.bin", "safetensors": "tuned.safetensors"}
    old = (file := tmp_path / names[kind]).read_bytes()
    file.write_bytes(old.replace(W.tobytes(), (W + 1).tobytes()))
    with pytest.raises(tenfold.ModelError, match="has changed since the IR was saved"):
        is_right(ir)
    file.write_bytes(old)
    assert is_right(ir)


def test_ir_without_a_digest_gets_one_once_its_weights_are_read(tmp_path):
    save_module(load_module(weighted()), ir := tmp_path / "model.mlir")
    digest = hashlib.sha256((tmp_path / "model.safetensors").read_bytes()).hexdigest()
    record = f', sha256 = "{digest}"'
    assert record in ir.read_text()
    ir.write_text(ir.read_text().replace(record, ""))
    module = load_module(ir)
    assert record not in print_module(module)
    assert (weight_store(module)["w"] == W).all()
    assert record in print_module(module)


def test_the_digest_of_a_model_with_external_data(tmp_path):
    module = load_module(save_apart(tmp_path))
    each = sorted(hashlib.sha256(file.read_bytes()).hexdigest() for file in tmp_path.iterdir())
    assert hashlib.sha256("".join(each).encode()).hexdigest() in print_module(module)


def test_ir_never_gets_the_digest_of_a_later_file(tmp_path):
    with stamps.recording():
        module = load_module(save_apart(tmp_path))
        (tmp_path / "new").write_bytes((W + 1).tobytes())
        (tmp_path / "new").replace(tmp_path / "weights.bin")
        with pytest.raises(tenfold.ModelError, match="changed while it was being read"):
            print_module(module)


def test_constants_of_one_name_in_different_graphs_stay_apart(tmp_path):
    def branch(value):
        values = ", ".join([str(value)] * 100)
        return f"g () => (w) {{ w = Constant <value = float[100] {{{values}}}> () }}"

    text = (
        f"(bool c) => (y) {{ y = If (c) <then_branch = {branch(1)}, else_branch = {branch(2)}> }}"
    )
    onnx.save(model(text), path := tmp_path / "model.onnx")
    (printed := tmp_path / "model.mlir").write_text(print_module(load_module(path)))
    assert [run(printed, c=c)[0][0] for c in (True, False)] == [1, 2]


def test_a_saved_module_stands_alone_and_can_be_saved_over_itself(tmp_path):
    save_module(load_module(weighted()), tmp_path / "model.mlir")
    save_module(load_module(tmp_path / "model.mlir"), tmp_path / "model.mlir")
    assert sorted(file.name for file in tmp_path.iterdir()) == ["model.mlir", "model.safetensors"]
    assert is_right(tmp_path / "model.mlir")
    with pytest.raises(tenfold.BuildError, match="cannot write here"):
        save_module(load_module(weighted()), tmp_path / "missing" / "model.mlir")


def test_printed_ir_can_move_and_so_can_a_saved_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("saved").mkdir()
    save_module(load_module(weighted()), "saved/model.mlir")
    Path("saved").rename("moved")
    Path("piped.mlir").write_text(print_module(load_module("moved/model.mlir")))
    assert is_right("moved/model.mlir") and is_right("piped.mlir")
    assert len({file.stat().st_mode for file in Path("moved").iterdir()}) == 1


def test_saved_ir_keeps_the_names_of_nodes(tmp_path):
    source = model("(float[2] x, int64 i) => (y) { y = Gather (x, i) }")
    source.graph.node[0].name = '/tête/"Gather"'
    save_module(load_module(source), path := tmp_path / "model.mlir")
    save_module(load_module(path), path)
    with pytest.raises(tenfold.InputError) as caught:
        run(path, x=[1, 2], i=2)
    assert caught.value.place == f"""{path}:3:5, node '/tête/"Gather"'"""


def test_saving_replaces_no_file_of_another_kind(tmp_path):
    onnx.save(weighted(), path := tmp_path / "model.onnx")
    save_file({"theirs": W}, tmp_path / "model.safetensors")
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    with pytest.raises(tenfold.InputError, match=r"must end with \.mlir"):
        save_module(load_module(path), path)
    with pytest.raises(tenfold.BuildError, match="will not replace it"):
        save_module(load_module(path), tmp_path / "model.mlir")
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_names_that_are_not_utf8(tmp_path):
    source = model('(float[QQ] QQx) => (QQy) { ["QQnode"] QQy = Neg (QQx) }')
    (path := tmp_path / "model.onnx").write_bytes(
        source.SerializeToString().replace(b"QQ", b"\xff\xfe")
    )
    with pytest.raises(tenfold.ModelError, match="not UTF-8"):
        load_module(path)


def test_dims_are_substituted_in_ir_and_the_given_module_stays():
    module = load_module(model("(float[n] x, float[3] w) => (y) { y = MatMul (x, w) }"))
    before = print_module(module)
    assert "[n]" not in print_module(load_module(module, {"n": 3}))
    with pytest.raises(tenfold.InputError, match="the model needs n == 3"):
        load_module(module, {"n": 4})
    assert print_module(module) == before


def test_onnx_text_with_a_byte_order_mark_and_crlf(tmp_path):
    text = "\ufeff" + onnx.printer.to_text(weighted())
    (path := tmp_path / "MODEL.ONNXTXT").write_text(text, "utf-8", newline="\r\n")
    assert is_right(path)


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("m.onnx", None, "No such file"),
        ("m.mlir", None, "No such file"),
        ("m.onnx", b"", "it is empty"),
        ("m.onnx", weighted().SerializeToString()[:1500], "cut short"),
        (
            "m.onnx",
            b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n",
            "Git LFS pointer",
        ),
        ("m.onnx", b"\n<!DOCTYPE html>\n<html></html>", "web page"),
        ("m.onnxtxt", b"<ir_version: 8> g (float[2] x) => ", "not valid ONNX text"),
        ("m.mlir", b"\n", "the text is empty"),
        ("m.onnxtxt", b"", "it is empty"),
        ("m.onnxtxt", b"\xff\xfe", "not UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_files_that_hold_no_model(tmp_path, name, data, message):
    if data is not None:
        (tmp_path / name).write_bytes(data)
    with pytest.raises(tenfold.ModelError, match=message) as caught:
        load_module(tmp_path / name)
    assert caught.value.place == str(tmp_path / name)


def test_external_data_that_is_short_or_missing(tmp_path):
    path = save_apart(tmp_path)
    (tmp_path / "weights.bin").write_bytes(b"version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(tenfold.ModelError, match=r"(?s)'w' ends at byte 2400.*Git LFS pointer"):
        load_module(path)
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(tenfold.ModelError, match=r"weights\.bin: cannot read 'w': No such file"):
        load_module(path)
    with pytest.raises(tenfold.ModelError, match="must be given by its path"):
        load_module(onnx.load(path, load_external_data=False))


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_external_data_outside_the_folder_is_refused(tmp_path, way):
    (outside := tmp_path / "outside.bin").write_bytes(W.tobytes())
    location = {"relative": "../outside.bin", "absolute": str(outside), "link": "link.bin"}[way]
    path = save_apart(tmp_path / "model", location)
    (path.parent / "link.bin").symlink_to(outside)
    with pytest.raises(tenfold.ModelError, match="outside the model's folder"):
        load_module(path)


def test_external_data_beyond_4_gigabytes(tmp_path):
    source = onnx.load(path := save_apart(tmp_path), load_external_data=False)
    source.graph.initializer[0].external_data.add(key="offset", value=str(offset := 2**32 + 1))
    path.write_bytes(source.SerializeToString())
    with (tmp_path / "weights.bin").open("wb") as sparse:
        sparse.seek(offset)
        sparse.write(W.tobytes())
    assert is_right(path)


def test_a_cache_of_links_to_blobs(tmp_path):
    save_apart(tmp_path / "blobs")
    (snapshot := tmp_path / "snapshots" / "main").mkdir(parents=True)
    for name, blob in ("model.onnx", "0a"), ("weights.bin", "1b"):
        (tmp_path / "blobs" / name).rename(tmp_path / "blobs" / blob)
        (snapshot / name).symlink_to(f"../../blobs/{blob}")
    assert is_right(snapshot / "model.onnx")


def hugging_face_cache(cache, location="weights.bin", shared=("model.onnx", "weights.bin")):
    """The files in `shared` lie in the blobs of the whole cache, the others in the repository's."""
    (snapshot := cache / "models--a--b" / "snapshots" / "1f" / "onnx").mkdir(parents=True)
    blobs = save_apart(cache / "models--a--b" / "blobs", location).parent
    for name, digest in ("model.onnx", "0a11"), ("weights.bin", "1b22"):
        (blobs / name).rename(blobs / digest)
        (snapshot / name).symlink_to(f"../../../blobs/{digest}")
        if name in shared:
            (cache / "blobs" / digest[:2]).mkdir(parents=True)
            (blobs / digest).rename(cache / "blobs" / digest[:2] / digest)
            (blobs / digest).symlink_to(f"../../blobs/{digest[:2]}/{digest}")
    return snapshot / "model.onnx"


@pytest.mark.parametrize("shared", [["model.onnx"], ["weights.bin"], ["model.onnx", "weights.bin"]])
def test_a_cache_whose_repositories_share_blobs(tmp_path, shared):
    assert is_right(hugging_face_cache(tmp_path, shared=shared))


@pytest.mark.parametrize("location", ["../../../../blobs/1b/1b22", "../../../../token", "link.bin"])
def test_a_location_that_escapes_a_snapshot_is_refused(tmp_path, location):
    path = hugging_face_cache(tmp_path, location)
    (tmp_path / "token").write_bytes(W.tobytes())
    (path.parent / "link.bin").symlink_to(tmp_path / "token")
    with pytest.raises(tenfold.ModelError, match="outside the model's folder"):
        load_module(path)


def _in_sparse_values(source):
    sparse = source.graph.sparse_initializer.add(dims=[2])
    sparse.values.CopyFrom(source.graph.initializer.pop())
    sparse.indices.CopyFrom(numpy_helper.from_array(np.array([0, 1])))
    return sparse.values


CONSTANT = "Constant <value = float[2] {1, 2}> ()"
PLACES = {
    "sparse": ("<float[2] w = {1, 2}> { y = Add (x, w) }", "", _in_sparse_values),
    "subgraph": (
        "<bool c = {1}> { y = If (c) <then_branch = t () => (r) <float[2] w = {1, 2}> "
        "{ r = Add (x, w) }, else_branch = e () => (x) {}> }",
        "",
        lambda source: source.graph.node[0].attribute[0].g.initializer[0],
    ),
    "function": (
        "{ y = local.F (x) }",
        f"F (x) => (y) {{ w = {CONSTANT} y = Add (x, w) }}",
        lambda source: source.functions[0].node[0].attribute[0].t,
    ),
    "default": (
        "{ y = local.F (x) }",
        "F <v: tensor = float[2] {1, 2}> (x) => (y) "
        "{ w = Constant <value: tensor = @v> () y = Add (x, w) }",
        lambda source: source.functions[0].attribute_proto[0].t,
    ),
}


@pytest.mark.parametrize("place", PLACES)
def test_changed_external_data_is_noticed_wherever_its_tensor_is(tmp_path, place):
    graph, local, find = PLACES[place]
    tensor = find(source := model(f"(float[2] x) => (y) {graph}", 20, local and function(local)))
    tensor.ClearField("float_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="w.bin")
    (path := tmp_path / "model.onnx").write_bytes(source.SerializeToString())
    for values in [1, 2], [3, 4]:
        (tmp_path / "new.bin").write_bytes(np.array(values, np.float32).tobytes())
        (tmp_path / "new.bin").replace(tmp_path / "w.bin")
        assert run(path, "c", x=[0, 0])[0].tolist() == values


def test_an_opset_that_the_onnx_package_does_not_know(monkeypatch):
    monkeypatch.setattr(onnx.defs, "onnx_opset_version", lambda: 19)
    with pytest.raises(tenfold.UnsupportedError, match="opset 20 needs a newer onnx package"):
        load_module(weighted())


@pytest.mark.parametrize("raw", [False, True])
def test_constants_of_bfloat16(raw):
    source = model("() => (y) { y = Cast <to = 1> (w) }")
    bits = np.array([0x3FC0, 0xC000], "<u2")
    data = {"raw_data": bits.tobytes()} if raw else {"int32_data": bits.tolist()}
    source.graph.initializer.add(name="w", dims=[2], data_type=onnx.TensorProto.BFLOAT16, **data)
    assert run(source)[0].tolist() == [1.5, -2]


def test_damaged_bytes_give_errors_of_our_own(tmp_path):
    source = model("""(float[n, 2, 4, 4] x, bool c) => (z)
    <float[2, 2, 1, 1] w = {1, 2, 3, 4}, int64[2] shape = {0, -1}, float[4] s = {1, 1, 2, 2}> {
        a = Conv <strides = [2, 1], pads = [0, 1, 0, 1]> (x, w)
        b = Resize <mode = "linear"> (a, "", s)
        y = Reshape (b, shape)
        z = If (c) <then_branch = t () => (r) { r = Elu <alpha = 0.5> (y) }, else_branch = e () => (y) {}>
    }""")
    data, rng, loaded = source.SerializeToString(), random.Random(0), 0
    for attempt in range(300):
        damaged = bytearray(data)
        damaged[rng.randrange(len(data))] = rng.choice([0, 1, 7, 0x7F, 0xFF, rng.randrange(256)])
        (path := tmp_path / f"{attempt}.onnx").write_bytes(damaged)
        with contextlib.suppress(tenfold.Error):
            print_module(load_module(path)).encode()
            loaded += 1
    assert 0 < loaded < 150
