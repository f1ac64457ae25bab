"""Patterns in which `*` stands for any run of characters, and every other character for itself."""


def matches_wildcard(pattern: str, text: str) -> bool:
    """Whether the pattern matches the whole text.

    The leftmost place for each literal piece leaves the most room for the rest, so one scan decides.
    """
    if "*" not in pattern:
        return pattern == text
    first, *middle, last = pattern.split("*")
    position, end = len(first), len(text) - len(last)
    if position > end or not text.startswith(first) or not text.endswith(last):
        return False
    for piece in middle:
        position = text.find(piece, position, end)
        if position < 0:
            return False
        position += len(piece)
    return True
