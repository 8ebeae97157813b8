"""Models from PyTorch, in one call."""

import sys

import pytest

import tenfold
from tenfold.compiler import torch_backend

pytestmark = pytest.mark.slow


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch", reason="needs the extra 'torch'")
    torch.manual_seed(0)
    torch.compiler.reset()
    return torch


def network(torch):
    nn = torch.nn
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.GELU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(8, 4)).eval()


def test_exported_programs(torch):
    module, x = network(torch), torch.randn(5, 3, 9, 9)
    program = torch.export.export(module, (x[:2],), dynamic_shapes=[{0: torch.export.Dim("n")}])
    for source in program, torch.onnx.export(program, verbose=False):
        compiled = tenfold.compile(source)
        (y,) = compiled.run(None, {compiled.inputs[0].name: x.numpy()})
        torch.testing.assert_close(torch.from_numpy(y), module(x))
    with pytest.raises(tenfold.UnsupportedError, match=r"torch\.export\.export"):
        tenfold.compile(module)


def test_the_back_end_follows_shapes_and_parameters(torch):
    modules = network(torch), network(torch)
    with torch.no_grad():
        for module in modules:
            compiled = torch.compile(module, backend="tenfold")
            for shape in (2, 3, 9, 9), (3, 3, 7, 12), (4, 3, 8, 8):
                torch.testing.assert_close(compiled(x := torch.randn(shape)), module(x))
        module[0].weight.mul_(2)
        torch.testing.assert_close(compiled(x), module(x))
        module[0].weight.data[5, 1, 2, 0] = 30  # This leaves the version as it is.
        torch.testing.assert_close(compiled(x), module(x))


def test_frozen_parameters_are_constants_until_pytorch_sees_a_change(torch, monkeypatch):
    sources, compile_model = [], torch_backend.compile_model
    monkeypatch.setattr(
        torch_backend, "compile_model", lambda m: sources.append(m) or compile_model(m)
    )
    module, x = network(torch), torch.randn(2, 3, 9, 9)
    compiled = torch.compile(module, backend="tenfold", options={"freezing": True})
    with torch.no_grad():
        for factor in 1, 2:
            module[0].weight.mul_(factor)
            for _ in range(2):
                torch.testing.assert_close(compiled(x), module(x))
    assert [len(each.graph.input) for each in sources] == [1, 1]


def test_a_warm_cache_spares_the_export(torch, monkeypatch):
    with torch.no_grad():
        torch.compile(network(torch), backend="tenfold")(x := torch.randn(2, 3, 9, 9))
        torch.compiler.reset()
        monkeypatch.setattr(torch.onnx, "export", None)
        torch.testing.assert_close(
            torch.compile(other := network(torch), backend="tenfold")(x), other(x)
        )


FUNCTIONS = {
    "views of an input": lambda x: (x[1], x, x.t(), x.sum() + 1),
    "views of a result": lambda x: ((y := x * 2).t(), y[1:, ::2], y, y[0].expand(3, -1)),
    "writes": lambda x: x.add_(1)[0].mul_(2) * 3,
    "strides that follow an input's": lambda x: x.exp(),
    "complex": lambda x: sys.modules["torch"].fft.fft(x),
    "bfloat16": lambda x: x.bfloat16() * 2,
    "numbers": lambda x: (x + 1, x.shape[0] * 2, x.shape[0] / 2, x.shape[0] > 3, None),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_results_are_as_in_eager_mode(torch, name):
    def facts(function, x):
        results = function(x)
        results = results if isinstance(results, tuple) else [results]
        tensors = [x, *(y for y in results if torch.is_tensor(y))]
        storages = [y.untyped_storage().data_ptr() for y in tensors]
        layouts = [
            (y.stride(), storages.index(at)) for y, at in zip(tensors, storages, strict=True)
        ]
        return [x, *results], layouts, [*map(type, results)]

    compiled = torch.compile(FUNCTIONS[name], backend="tenfold", mode="reduce-overhead")
    for rows in 3, 5, 6:
        x = torch.randn(4, rows).t()
        (values, *others), (wanted, *expected) = (
            facts(compiled, x.clone()),
            facts(FUNCTIONS[name], x),
        )
        torch.testing.assert_close(values, wanted)
        assert others == expected


def test_inputs_of_bfloat16_and_complex_numbers(torch):
    def function(x, z):
        return x * 2 + 1, z * z, torch.fft.rfft(x.float())

    inputs = (
        torch.tensor([0.5, -2, 3, 1], dtype=torch.bfloat16),
        torch.randn(3, dtype=torch.cfloat).conj(),
    )
    torch.testing.assert_close(
        torch.compile(function, backend="tenfold")(*inputs), function(*inputs)
    )


def test_random_numbers_follow_manual_seed(torch):
    compiled, draws = torch.compile(lambda x: x + torch.randn_like(x), backend="tenfold"), []
    for seed in 1, 1, 2:
        torch.manual_seed(seed)
        draws += [compiled(torch.zeros(4)).tolist() for _ in range(2)]
    assert draws[:2] == draws[2:4] and len({*map(tuple, draws)}) == 4


def test_the_back_end_with_sizes_and_numbers(torch):
    def function(x, factor):
        return (x.reshape(x.shape[0] * 2, -1) * factor).sum(1), x.argmax()

    compiled = torch.compile(function, backend="tenfold")
    with torch.inference_mode():
        for rows, factor in (3, 2), (5, 3), (6, 4), (6, 0.5), (6, 0.25):
            torch.testing.assert_close(
                compiled(x := torch.randn(rows, 4), factor), function(x, factor)
            )


def test_what_the_back_end_refuses(torch):
    with pytest.raises(Exception, match="computes no gradients"):
        torch.compile(network(torch), backend="tenfold")(torch.randn(2, 3, 9, 9))
    layer, x = torch.nn.Linear(2, 2), torch.ones(1, 2)
    with torch.no_grad(), pytest.raises(Exception, match="computes no gradients"):
        torch.compile(torch.enable_grad()(lambda x: layer(x)), backend="tenfold")(x)
    predict = torch.no_grad()(lambda x: layer(x))
    torch.testing.assert_close(torch.compile(predict, backend="tenfold")(x), predict(x))
    with pytest.raises(Exception, match="has no option 'fast'"):
        torch.compile(lambda x: x + 2, backend="tenfold", options={"fast": 1})(x)
    with pytest.raises(Exception, match="has an effect"):
        torch.compile(lambda x: x.inverse(), backend="tenfold")(torch.eye(2))
    with pytest.raises(Exception, match="as_strided only for dense"):
        torch.compile(lambda x: x.as_strided([2], [1]) + 1, backend="tenfold")(torch.eye(3).t()[1:])
