"""Exact forms of the nodes for which onert has no kernel, or a wrong one."""
