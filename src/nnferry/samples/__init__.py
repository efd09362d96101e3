"""Inputs to run a model on, and the measures of how far two answers are apart."""
