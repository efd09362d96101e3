"""The parts of the MNN reader."""
