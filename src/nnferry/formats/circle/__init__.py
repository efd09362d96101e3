"""The Circle format."""
