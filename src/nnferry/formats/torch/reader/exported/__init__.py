"""Programs from torch.export: a graph in JSON, and raw weights."""
