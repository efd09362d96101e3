"""Rewrites that fit nodes to MNN, across op families."""
