"""Rewrites that any target may take, each with the limits of its runtime as parameters."""
