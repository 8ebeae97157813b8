"""The node tests of ordinary types that do not pass, and why. One that passes fails the suite."""

EXPECTED = {
    r"(adagrad|adam|momentum|nesterov_momentum).*": ("refused", "an optimizer for training"),
    r"training_dropout(_default)?(_mask)?": ("refused", "dropout in training mode"),
    r"ai_onnx_ml_.*": ("refused", "the ai.onnx.ml domain"),
    r"image_decoder_.*": ("refused", "ImageDecoder"),
    r"tfidfvectorizer_.*": ("refused", "TfIdfVectorizer"),
    r"dequantize_?packed.*": ("refused", "DequantizePacked"),
    r"melweightmatrix": ("refused", "MelWeightMatrix"),
    r"bernoulli.*": ("differs", "the stored output is one draw of NumPy's generator"),
}
