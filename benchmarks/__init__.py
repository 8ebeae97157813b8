"""Measurements of Tenfold beside onnxruntime and OpenVINO. See docs/development.md."""
