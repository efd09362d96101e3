"""Compressed weights and integer kernels."""
