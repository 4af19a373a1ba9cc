"""Switches in the environment."""

import os

from millpond._errors import InvalidArgumentError

_WORDS = dict.fromkeys(["1", "true", "yes", "on"], True)
_WORDS |= dict.fromkeys(["", "0", "false", "no", "off"], False)


def is_on(variable: str) -> bool:
    text = os.environ.get(variable, "")
    try:
        return _WORDS[text.strip().lower()]
    except KeyError:
        raise InvalidArgumentError(f"{variable}: '{text}' is neither 1 nor 0") from None
