"""A module for torch.jit.script, with branches, loops and containers."""

import torch


class Scripted(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.ModuleList([torch.nn.Linear(4, 4), torch.nn.LayerNorm(4)])
        self.sizes = [1, 3]

    def forward(self, x):
        parts = []
        for layer in self.layers:
            x = layer(x)
            parts.append(x.split(self.sizes, -1)[1])
        named = {"stacked": torch.stack(parts).sum(0)}
        for index in range(x.size(0)):
            x = x * 0.5 + index
        if bool(x.sum() > 0) and len(parts) == 2:
            x[:, 0] = -x[:, 1]
        return x, named["stacked"]
