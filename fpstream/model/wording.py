"""msgspec's complaints, in the words of those who typed the value."""

import re

from fpstream.model.limits import ID_PATTERN

ID_RULE = "1 to 64 letters, digits, '_', ':' or '-'"
TYPE_WORDS = {
    "float": "a number",
    "int": "a whole number",
    "str": "text in quotes",
    "bool": "true or false",
    "array": "a [list]",
    "object": "a table",
}
_LIMIT_WORDS = {">=": "at least", "<=": "at most", ">": "above", "<": "below"}


def with_type_words(cause: str) -> str:
    return re.sub(r"`(\w+)( \| null)?`", lambda found: TYPE_WORDS.get(found[1], found[1]), cause)


def in_plain_words(message: str) -> str:
    """Such as "seconds must be above 0", for "Expected `float` > 0.0 - at `$.seconds`"."""
    cause, _, path = message.partition(" - at `")
    field = path.removeprefix("key` in `").strip("$.`").replace("[...]", "")
    if missing := re.fullmatch(r"Object missing required field `(.*)`", cause):
        return f"{missing[1]} is missing"
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", cause, re.DOTALL):
        return f"{unknown[1]!r} is not known here"
    if not field:
        return cause
    if "matching regex" in cause:
        subject = f"a name in {field}" if path.startswith("key") else field
        return f"{subject} must be {ID_RULE if ID_PATTERN in cause else 'one short line of text'}"
    if limit := re.fullmatch(r"Expected `\w+` (of length )?([<>]=?) (\S+)", cause):
        is_length, relation, value = limit.groups()
        return f"{'the length of ' if is_length else ''}{field} must be {_LIMIT_WORDS[relation]} {float(value):g}"
    if cause.startswith("Expected "):
        return f"{field} must be {with_type_words(cause.removeprefix('Expected ')).replace(', got', ', not')}"
    return f"{field}: {cause}"
