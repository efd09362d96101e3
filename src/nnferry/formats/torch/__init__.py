"""PyTorch: torch.export programs and TorchScript, read without PyTorch and without executing anything in them."""
