"""The builtin operators that each IR op is written as, one file per family.

Each family fills a `Target` of its own, which `target.py` joins. A kernel's `when` says what LiteRT gets right;
the function itself only emits, so another dialect can register it under other conditions.
"""
