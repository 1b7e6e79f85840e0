"""Valgrind's patterns: `*` is any text and `?` any character. Nothing else is special."""


def matches(pattern: str, text: str) -> bool:
    if "*" not in pattern and "?" not in pattern:
        return pattern == text
    from fnmatch import fnmatchcase

    return fnmatchcase(text, pattern.replace("[", "[[]"))
