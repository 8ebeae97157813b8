"""The ops to which PyTorch's exporter alone gives wrong results."""

from importlib.util import find_spec
from math import inf, nan

import pytest

import tenfold

if not find_spec("torch"):
    pytest.skip("needs the extra 'torch'", allow_module_level=True)
pytestmark = pytest.mark.slow

HARD = [0, -0.0, 1, -1, 0.1, -0.3, 3, -3, 30, 100, -200, 1e-10, -1e-10, 1e20, inf, -inf, nan]


@pytest.fixture(autouse=True)
def imports():
    """Collecting the quick tests would otherwise wait for PyTorch."""
    global torch, F
    import torch
    import torch.nn.functional as F

    torch.manual_seed(0)
    torch.compiler.reset()


def compiled(function, *inputs):
    return torch.compile(function, backend="tenfold")(*inputs)


def exported(function, *inputs):
    module = torch.nn.Module()
    module.forward = function
    model = tenfold.compile(torch.export.export(module, inputs))
    feeds = {port.name: x.numpy() for port, x in zip(model.inputs, inputs, strict=True)}
    return [torch.from_numpy(y) for y in model.run(None, feeds)]


ways = pytest.mark.parametrize("way", [compiled, exported])


def check(way, function, *inputs, rtol=1e-5, atol=1e-6):
    with torch.no_grad():
        results = way(function, *inputs), function(*inputs)
    torch.testing.assert_close(*map(list, results), rtol=rtol, atol=atol, equal_nan=True)


@ways
def test_an_epsilon_stays(way):
    def function(x):
        return torch.log(x + 1e-8), x / (x.abs() + 1e-12), x * 1.000002 - x, x.isclose(x + 1e-9)

    check(way, function, torch.tensor([0, 1e-9, 4096]), atol=0)


@ways
def test_functions_of_one_hard_number(way):
    def function(x):
        others = x.sign(), x.signbit(), x.angle(), x.logit(0.25), F.logsigmoid(x)
        return x.abs().log1p(), (x / 4).log1p(), x.expm1(), x.clamp(max=4.5).erfc(), *others

    check(way, function, torch.tensor(HARD), atol=1e-37)


@ways
def test_functions_of_two_hard_numbers(way):
    def function(a, b):
        sums = a.logaddexp(b), a.logaddexp2(b)
        z = torch.complex(a, b)
        others = a.atan2(b), z.angle(), z.abs(), a.hypot(b), a.heaviside(b), a.xlogy(b)
        return a // b, a % b, a % 0.1, 7 % a, a.div(0.1, rounding_mode="floor"), *sums, *others

    check(way, function, *torch.cartesian_prod(*[torch.tensor(HARD)] * 2).t().contiguous())


@ways
def test_large_integers_and_doubles(way):
    def function(n, x):
        quotients = (n.div(3, rounding_mode=mode) for mode in ("floor", "trunc"))
        doubles = x * 0.1, x.clamp(min=1e-300), x.masked_fill(x > 1, 1e300), torch.full_like(x, 0.1)
        return *quotients, n // -7, n % -7, n // 2.5, n.angle(), n.char() // 3, *doubles

    inputs = (
        torch.tensor([2**40 + 1, -(2**40) - 1, -128]),
        torch.tensor([0, 3], dtype=torch.float64),
    )
    check(way, function, *inputs, rtol=1e-15, atol=0)


@ways
def test_the_constants_of_ops_on_doubles_keep_their_digits(way):
    def function(x):
        image, statistics = x[None, None], x[:2] + 1
        sums = x.add(x, alpha=0.1), torch.rsub(x, 0.1, alpha=0.3), x.addcmul(x, x, value=0.1)
        products = x.addmm(x, x, beta=0.1, alpha=0.3), x.addbmm(x[None], x[None], alpha=0.3)
        functions = 1.1**x, x.log2(), x.log10(), x.sinc(), x.rad2deg(), F.selu(-x), F.hardswish(x)
        reductions = x.norm(3), *torch.std_mean(x, 0, correction=0.3), x.var()
        norms = F.layer_norm(x, [4], eps=0.1), F.group_norm(x, 2, eps=0.1)
        layers = (
            F.batch_norm(x, *statistics, eps=0.1),
            F.interpolate(image, (7, 3), mode="bilinear"),
            F.scaled_dot_product_attention(image, image, image, scale=0.1),
        )
        steps = torch.arange(0.1, 3, 0.7, dtype=x.dtype), torch.linspace(0.1, 1, 7, dtype=x.dtype)
        return *sums, *products, *functions, *reductions, *norms, *layers, *steps

    check(way, function, torch.rand(4, 4, dtype=torch.float64), rtol=1e-13, atol=1e-14)


@ways
def test_floats_stay_floats_beside_doubles(way):
    def function(x, double):
        y = F.layer_norm(F.scaled_dot_product_attention(x, x, x), [4])
        return F.selu(y), y.var(0), double.add(x, alpha=0.1), double.log2()

    check(way, function, torch.randn(2, 2, 3, 4), torch.tensor(3.0).double(), atol=1e-5)


@ways
def test_windows(way):
    def function(x):
        makers = torch.hann_window, torch.hamming_window, torch.blackman_window
        forms = [(6,), (6, False), (1,)]
        windows = [make(*form, dtype=x.dtype) for make in makers for form in forms]
        return [x * window for window in (*windows, torch.hamming_window(6, True, 0.3, 0.2))]

    check(way, function, torch.ones(6))


@ways
def test_reductions_of_all_axes_and_a_shift_of_negative_numbers(way):
    def function(x):
        return x.amax(), x.amin(keepdim=True), x.mean(None), x.long() >> 1

    check(way, function, 9 * torch.randn(3, 4))


@ways
def test_attention_with_grouped_heads(way):
    def function(q, k, v):
        return [F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)]

    check(way, function, torch.randn(2, 6, 5, 8), *torch.randn(2, 2, 2, 5, 8), atol=1e-5)


DRAWS = {
    "a mean of many deviations": lambda x: torch.normal(2.0, x + 3),
    "a wide range": lambda x: torch.randint(2**40, x.shape) % 4,
    "a negative range": lambda x: torch.randint_like(x, -3, 4),
    "the last digits of doubles": lambda x: torch.rand_like(x.double()) * 2**45 % 1,
    "halves stay below 1": lambda x: (torch.rand_like(x.bfloat16()) == 1) * 1000,
    "in place": lambda x: x.clone().uniform_(2, 5),
}


@pytest.mark.parametrize("name", DRAWS)
def test_random_numbers_have_eagers_distribution(name):
    def function(x):
        return torch.std_mean(DRAWS[name](x).double())

    check(compiled, function, torch.zeros(200_000), rtol=0, atol=0.05)


def test_sizes_divide_downwards():
    def function(x):
        n = x.shape[0]
        return x.new_ones(-(-n // 4)), x[(n - 9) // 2 :] + 1, x.repeat_interleave(n)

    run = torch.compile(function, backend="tenfold", dynamic=True)
    for size in 5, 6, 8:
        check(lambda _, x: run(x), function, torch.randn(size))


@ways
def test_axes_and_indices(way):
    def function(x, index):
        masked = x.masked_fill(x < 0, -inf)
        means = (
            x.scatter_reduce(1, index, x.flip(0), "mean", include_self=own) for own in (True, False)
        )
        diagonals = (masked.diagonal(offset, 1, 0) * 2 for offset in (0, 1, -2))
        sums = (300 * x).logcumsumexp(0), masked.logcumsumexp(-1)
        return *means, *diagonals, *sums, x.narrow(1, -2, 2) * 2, (x[:, :0] > 0).any(1)

    check(way, function, torch.randn(3, 4), torch.randint(3, (3, 4)))


@ways
def test_layers(way):
    def function(x, mask):
        resized = [
            F.interpolate(x[0], scale_factor=0.6, mode="linear"),
            F.interpolate(x[None], scale_factor=1.7, mode="trilinear"),
            F.interpolate(x, scale_factor=0.7, mode="bicubic", antialias=True),
        ]
        masks = mask, torch.where(mask, 1, -inf)
        attended = (F.scaled_dot_product_attention(x, x, x, each) for each in masks)
        product = torch.baddbmm(x[0] * nan, x[0], x[1], beta=0)
        return *resized, *attended, product, F.avg_pool2d(x, 3, 2, 1, False, False, 2)

    check(way, function, torch.randn(2, 3, 4, 4), torch.ones(4, 4).tril(-1) > 0, atol=1e-5)


def test_a_batch_norm_in_training_mode():
    ours, theirs = (torch.nn.BatchNorm1d(3) for _ in range(2))
    check(lambda _, x: compiled(ours, x), theirs, 3 * torch.randn(4, 3, 5) + 1)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize("is_norm_first", [False, True])
def test_an_encoder_layer_on_its_fast_path(is_norm_first):
    activation = "gelu" if is_norm_first else "relu"
    layer = torch.nn.TransformerEncoderLayer(
        8, 2, 16, activation=activation, batch_first=True, norm_first=is_norm_first
    ).eval()

    def function(x, padding, future):
        return layer(x), layer(x, src_key_padding_mask=padding), layer(x, future, padding)

    padding = torch.arange(5) >= torch.tensor([[5], [3]])
    check(compiled, function, torch.randn(2, 5, 8), padding, torch.ones(5, 5).triu(1) > 0)


@ways
def test_tensors_that_a_function_makes_and_forms_that_the_exporter_lacks(way):
    def function(x):
        return x - torch.tensor([1, 2, 3]), x.squeeze(1) * 2, *x.round().sort(stable=True, dim=0)

    check(way, function, torch.randn(9, 3))


REFUSED = {
    "erfcx": lambda x: torch.special.log_ndtr(x),
    "a mask beside other indices": lambda x: x[x[:, 0] > 0, x.argmax(1)[:1]],
    "multinomial without replacement": lambda x: x.multinomial(2),
    "divisor_override with ceil_mode": lambda x: F.avg_pool2d(x[None], 2, 2, 0, True, True, 3),
    "antialias with align_corners": lambda x: F.interpolate(
        x[None, None], 2, mode="bilinear", align_corners=True, antialias=True
    ),
    "attention with dropout": lambda x: F.scaled_dot_product_attention(
        *[x[None, None]] * 3, dropout_p=0.5
    ),
    "label_smoothing": lambda x: F.cross_entropy(x, x.argmax(1), label_smoothing=0.1),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_has_no_right_translation_is_refused(name):
    with pytest.raises(tenfold.UnsupportedError, match=f"would give {name} a wrong"):
        exported(REFUSED[name], torch.rand(3, 3))
