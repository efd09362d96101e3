"""What ONNX Runtime computes correctly, and rules around what it does not, one file per family."""
