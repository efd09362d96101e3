"""Rewrites that fit nodes to LiteRT's kernels. Each file has one set of rules, which `target.py` puts in order."""
