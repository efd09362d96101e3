"""The parts of the TFLite reader, which Circle's shares."""
