"""From ONNX to the nn dialect."""
