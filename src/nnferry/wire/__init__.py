"""Protobuf and FlatBuffers plumbing, with no knowledge of models."""
