"""One short function for each operator. Importing `everything` registers them all."""
