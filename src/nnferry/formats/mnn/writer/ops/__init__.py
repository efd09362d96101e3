"""What MNN computes correctly, and rules around what it does not, one file per family. `target.py` joins them.

Ops named `mnn.*` stand for kernels with no counterpart in the IR. They exist only between `lower` and `write`.
"""
