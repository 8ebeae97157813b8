"""The node tests of ordinary types that do not pass, and why. One that passes fails the suite."""

EXPECTED = {
    r"(adagrad|adam|momentum|nesterov_momentum).*": ("refused", "an optimizer for training"),
    r"training_dropout(_default)?(_mask)?": ("refused", "dropout in training mode"),
    r"ai_onnx_ml_.*": ("refused", "the ai.onnx.ml domain"),
    r"image_decoder_.*": ("refused", "ImageDecoder"),
    r"tfidfvectorizer_.*": ("refused", "TfIdfVectorizer"),
    r"dequantize_?packed.*": ("refused", "DequantizePacked"),
    r"melweightmatrix": ("refused", "MelWeightMatrix"),
    r"scan_sum": ("refused", "Scan of opset 8"),
    r"affine_grid_3d_align_corners_expanded": ("refused", "an If whose branches differ in rank"),
    r"logsoftmax_small_log_probability_.*_expanded(_ver18)?": (
        "differs",
        "the stored output is more exact than the graph's own formula, whose sum rounds to 1",
    ),
    r"dft_inverse(_opset19)?": (
        "differs",
        "the stored output has 2e-7 where the exact result is 0",
    ),
    r"averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "differs",
        "the stored output counts cells beyond the padding; onnxruntime's, like ours, does not",
    ),
    r"bernoulli.*": ("differs", "the stored output is one draw of NumPy's generator"),
}

# This engine rounds to float16 after every op, which leaves two elements two steps off.
EXPECTED_OF_REFERENCE = {"attention_4d_causal_fp16_expanded": ("differs", "rounding of halves")}
