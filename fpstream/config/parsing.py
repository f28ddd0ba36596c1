"""From TOML text to a config, or to an error that names the place as the file does, the cause and the fix."""

import difflib
import re
import tomllib
from typing import Any, NamedTuple

import msgspec

from fpstream.config.schema import Config
from fpstream.model import limits
from fpstream.model.errors import ConfigError
from fpstream.model.wording import ID_RULE, with_type_words


class _Place(NamedTuple):
    words: list[str]
    value: Any
    expected: Any  # msgspec's description of its type


def parse_config(text: str, name: str = "config.toml") -> Config:
    try:
        tables = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        twice = "twice" in str(error) or "overwrite" in str(error)
        fix = "Merge the two" if twice else "Check that line: text needs straight quotes, and decimals a point"
        raise ConfigError(f"{name}: {error}. {fix}.") from None
    except RecursionError:
        raise ConfigError(f"{name}: brackets are nested too deeply.") from None
    except ValueError:  # Python's own limit on digits
        raise ConfigError(f"{name}: a number has thousands of digits. Correct that value.") from None
    try:
        return msgspec.convert(tables, Config)
    except msgspec.ValidationError as error:
        cause = _explain(str(error), tables)
        raise ConfigError(f"{name}: {cause}{'?' if 'Did you mean' in cause else '.'}") from None


def _explain(message: str, tables: dict[str, Any]) -> str:
    cause, _, path = message.partition(" - at `$")
    place = _follow(path, tables)
    cause = _reworded(cause, place)
    if not place.words:
        return cause
    return " ".join(place.words) + (" " if cause.startswith("has ") else ": ") + cause


def _follow(path: str, tables: dict[str, Any]) -> _Place:
    """Along a path such as `.ap[2].position`."""
    words = []
    value: Any = tables
    expected: Any = msgspec.inspect.type_info(Config)
    for key, index in re.findall(r"\.(\w+)|\[(\d+)\]", path):
        value = value[key or int(index)]
        if key:
            expected = next(item.type for item in expected.fields if item.encode_name == key)
            words.append(key)
        else:
            expected = getattr(expected, "item_type", expected)
            if isinstance(value, dict):
                words.append(_name_of(value, int(index)))
        tables_among = (option for option in getattr(expected, "types", ()) if hasattr(option, "fields"))
        expected = next(tables_among, expected)
    return _Place(words, value, expected)


def _name_of(table: dict[str, Any], index: int) -> str:
    if "id" in table:
        return f'"{table["id"]}"'
    return str(table["number"]) if "number" in table else f"table {index + 1}"


def _reworded(cause: str, place: _Place) -> str:
    if unknown := re.match(r"Object contains unknown field `(.*)`", cause, re.DOTALL):
        keys = [item.encode_name for item in place.expected.fields]
        guess = difflib.get_close_matches(unknown[1].lower(), keys, 1)
        return f'unknown key "{unknown[1]}". ' + (f'Did you mean "{guess[0]}"' if guess else f"Use {', '.join(keys)}")
    if missing := re.match(r"Object missing required field `(.*)`", cause):
        return f'"{missing[1]}" is missing. Add {"an [[ap]] table for each AP" if missing[1] == "ap" else "it"}'
    if cause.startswith("Invalid enum"):
        return f"{place.value!r} is not known. Use one of {', '.join(map(repr, place.expected.values))}"
    if "matching regex" in cause and limits.ID_PATTERN in cause:
        levels = ", with / between levels" if f"(/{limits.ID_PATTERN}" in cause else ""
        return f"{place.value!r} is not allowed. Use {ID_RULE}{levels}"
    if "matching regex" in cause and place.words[-1] == "id":
        return f"{place.value!r} is not allowed. Use an id, with * for any characters and ? for any one"
    if "matching regex" in cause:
        return f"{place.value!r} is not a path. Name one, or remove the key"
    if cause.startswith("Expected `array`") and place.words[-1:] == ["keep_out"]:
        return "it is a list of areas, each with three corners or more. Write [[[x, y], [x, y], [x, y]]] for one"
    if cause == "Expected `array`, got `object`" and len(place.words) == 1:
        return f"write [[{place.words[0]}]], with two brackets, since there may be several"
    if cause.startswith("Expected"):
        cause = with_type_words(cause)
        return f"{cause[0].lower()}{cause[1:]}. Correct that value"
    return cause
