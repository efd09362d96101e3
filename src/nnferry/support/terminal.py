"""Text from a model file, made safe to show."""


def printable(text: str, *, keep_lines: bool = False) -> str:
    """The text with control characters spelt out, so that a name cannot move the cursor or recolour the screen."""
    return "".join(
        char if char.isprintable() or (keep_lines and char == "\n") else char.encode("unicode_escape").decode()
        for char in text
    )
