"""The MNN format."""
