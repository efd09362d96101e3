"""The passes that keep a quantised model on integers while it is lowered."""
