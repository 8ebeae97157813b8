"""Compiled models as they are stored, built and run. Importing this needs neither xDSL nor ONNX."""
