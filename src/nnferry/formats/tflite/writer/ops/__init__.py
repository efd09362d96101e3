"""The builtin operators that each IR op is written as, one file per family. `target.py` joins them.

A kernel's `types` and `when` say what LiteRT gets right; the function itself only emits, so another dialect can
register it under other conditions.
"""
