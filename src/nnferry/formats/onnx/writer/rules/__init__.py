"""Rewrites that fit nodes to ONNX Runtime, across op families."""
