"""The `gpu` profile: keep to what LiteRT's GPU delegate is documented to take, wherever an exact equivalent exists."""
