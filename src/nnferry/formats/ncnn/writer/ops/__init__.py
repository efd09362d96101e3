"""ncnn's kernels, and the rules that fit nodes to them, by family."""
