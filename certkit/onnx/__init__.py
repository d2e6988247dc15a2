"""Models as ONNX files, and as torch modules."""
