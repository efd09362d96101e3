"""One package per file format."""
