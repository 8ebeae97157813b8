"""The node tests of ordinary types that do not pass, and why. One that passes fails the suite."""

import numpy as np

EXPECTED = {
    r"(adagrad|adam|momentum|nesterov_momentum).*": ("refused", "an optimizer for training"),
    r"training_dropout(_default)?(_mask)?": ("refused", "dropout in training mode"),
    r"image_decoder_.*": ("refused", "ImageDecoder"),
    r"tfidfvectorizer_.*": ("refused", "TfIdfVectorizer"),
    r"dequantize_?packed.*": ("refused", "DequantizePacked"),
    r"averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "refused",
        "ONNX's reference counts the cells beyond the padding, and onnxruntime does not",
    ),
    r"dft_inverse(_opset19)?": (
        "exact",
        "the stored output has 2e-7 for an exact 0, so it is compared with a float64 FFT",
    ),
    r"bernoulli.*": (
        "random",
        "the stored output is one draw of NumPy's generator, so any zeros and ones will do",
    ),
}

# This engine runs each op of the graph as it stands, and rounds after each.
EXPECTED_OF_REFERENCE = {
    r"logsoftmax_small_log_probability_(?!float16).*_expanded(_ver18)?": (
        "differs",
        "a sum rounds to 1",
    ),
}


def _inverse_transform(given, actual):
    y = np.fft.ifft(given[0].astype(float) @ [1, 1j], axis=1)
    return [np.stack([y.real, y.imag], -1)]


ORACLES = {"exact": _inverse_transform, "random": lambda given, actual: [actual[0] != 0]}
"""By outcome, what takes the place of the stored outputs."""
