"""Format-neutral rewrites of the IR, one to a file."""
