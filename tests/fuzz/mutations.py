"""Changes that keep a file well formed, so that it gets past the first check."""

import copy
import json
import re

NUMBERS = (0, 1, -1, 2, 3, 4, 7, 0.5, 100, 1e-5, 1e-12, 1e-170, 5e-324, 1e9, 1e20, 1e160, 1.7e308)
NOT_NUMBERS = (None, True, False, "", "1", "x", "\ud800", "\0", [], {}, [[1]], {"a": 1}, 10**400)
NUMBER = re.compile(rb"-?\d+\.?\d*")


def other_number(old, rng):
    near = (-old, old + 1, old * 1.01, old + 1e-6, old * 10, old / 10, old * 1e6, old / 1e6)
    return rng.choice(rng.choice((NUMBERS, near, near, (float("nan"), float("inf"), 2**63))))


def with_number_changed(text, rng):
    if not (found := list(NUMBER.finditer(text))):
        return text
    old = rng.choice(found)
    return text[: old.start()] + str(other_number(float(old[0]), rng)).encode() + text[old.end() :]


def with_lines_changed(text, rng):
    """Some are dropped, repeated or moved."""
    lines = text.split(b"\n")
    start, count = rng.randrange(len(lines)), rng.choice((1, 1, 1, 2, 5))
    chosen = lines[start : start + count]
    if rng.random() < 0.6:
        del lines[start : start + count]
    if rng.random() < 0.6:
        at = rng.choice((start, rng.randrange(len(lines) + 1)))
        lines[at:at] = chosen
    return b"\n".join(lines)


def with_word(text, words, rng):
    """In place of a word of the text, or before it."""
    if not (found := list(re.finditer(rb"[\w.]+|\n", text))):
        return text
    old = rng.choice(found)
    return text[: old.start()] + rng.choice(words).encode() + text[rng.choice(old.span()) :]


def with_value_changed(value, words, rng):
    """Of a JSON document, and of those that its strings hold. `words` are keys and values."""
    if isinstance(value, str) and value.startswith("{") and rng.random() < 0.98:
        try:
            return json.dumps(with_value_changed(json.loads(value), words, rng))
        except ValueError:
            pass
    if not isinstance(value, list | dict) or not value or rng.random() < 0.02:
        if isinstance(value, bool) and rng.random() < 0.7:
            return not value
        if isinstance(value, int | float) and abs(value) < 1e300 and rng.random() < 0.85:
            return other_number(value, rng)
        return copy.deepcopy(rng.choice(rng.choice((NUMBERS, NOT_NUMBERS, words))))
    keys = list(value) if isinstance(value, dict) else range(len(value))
    # Larger parts are chosen more often, but a table's cells go before its column names.
    sizes = [len(str(value[key])) * (20 if key == "data" else 1) for key in keys]
    (key,), luck = rng.choices(keys, [size**0.5 + 1 for size in sizes]), rng.random()
    if luck < 0.03:
        del value[key]
    elif luck < 0.06 and isinstance(value, list):
        value.append(copy.deepcopy(value[key]))
    elif luck < 0.06:
        value[rng.choice(words)] = copy.deepcopy(value[key])
    else:
        value[key] = with_value_changed(value[key], words, rng)
    return value
