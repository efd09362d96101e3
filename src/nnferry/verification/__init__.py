"""Run a converted file and its source on their own runtimes, and compare the answers."""
