"""The nodes that onert computes correctly, one file per family. Most are emitted by the TFLite writer's functions."""
