"""One short function for each MNN operator. Importing `everything` registers them all."""
