"""What a model holds and costs, as data and as a page."""
