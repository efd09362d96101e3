"""Source operators that several formats mean alike, as plain functions of a builder."""
