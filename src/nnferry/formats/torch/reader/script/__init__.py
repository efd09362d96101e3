"""TorchScript: the source in an archive is parsed and partially evaluated, never executed."""
