"""Models from PyTorch, in one call."""

import pytest

import tenfold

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
        module[0].weight.data.mul_(3)  # This leaves the version as it is.
        torch.testing.assert_close(compiled(x), module(x))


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
    with pytest.raises(tenfold.UnsupportedError, match="in place"):
        torch.compile(lambda x: x.add_(1) * 2, backend="tenfold")(torch.ones(3))
