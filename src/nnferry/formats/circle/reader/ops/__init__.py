"""Circle's own operators, one file per family."""

# The table loads them in this order until it finds an operator, so the commonest come first.
FAMILIES = ("norms", "matrices", "attention")
