"""From the text of a system or settings file to plain data, with decimals kept as they were written."""

import re
import tomllib
from typing import Any

from certkit.errors import InputError
from certkit.system.names import quoted
from certkit.system.tokens import MINUS_SIGNS

MAX_FILE_BYTES = 250_000

# Every branch also ends where its text does, so that an open quote cannot make the search quadratic.
_STRING_OR_COMMENT = re.compile(
    r'''("""(?:[^"\\]|\\.?|"(?!""))*+"{0,5}'''
    r"""|'''(?:[^']|'(?!''))*+'{0,5}"""
    r"""|"(?:[^"\\\n]|\\.?)*+"?|'[^'\n]*+'?|\u201c[^\u201d"\n]*+\u201d?|\#[^\n]*+)""",
    re.DOTALL,
)
_TYPOGRAPHY = str.maketrans(dict.fromkeys(MINUS_SIGNS, "-") | dict.fromkeys("\u00a0\u2009\u202f\u200b", " "))
_WORD = re.compile(r"([\w\u0300-\u036f-]++)([ \t]*+[=.])?")
_DEEP_KEY = re.compile(r"(?:\.[ \t]*+[\w-]++[ \t]*+){8}")


def read_document(text: str) -> dict[str, Any]:
    if len(text) > MAX_FILE_BYTES:
        raise InputError(f"over {MAX_FILE_BYTES:,} characters; name repeated terms under [definitions]")
    tidy = _tidy(text)
    too_deep = InputError("tables or arrays are nested too deeply; three levels are the most that is needed")
    # tomllib takes quadratic time and memory on a key of many parts.
    if _DEEP_KEY.search(_STRING_OR_COMMENT.sub("s", tidy)):
        raise too_deep
    try:
        return tomllib.loads(tidy + "\n", parse_float=_keep_decimal)
    except tomllib.TOMLDecodeError as error:
        raise InputError(_explain(str(error), text)) from None
    except RecursionError:
        raise too_deep from None
    except ValueError:
        raise InputError("a whole number has too many digits; rescale it") from None


def _keep_decimal(text: str) -> str | float:
    return float(text) if text.endswith(("inf", "nan")) else text.replace("_", "")


def _tidy(text: str) -> str:
    """Allow what TOML does not, though its meaning is plain: bare Greek keys and pasted typography."""
    parts = _STRING_OR_COMMENT.split(text)
    parts[::2] = [_WORD.sub(_quote_key, part.translate(_TYPOGRAPHY)) for part in parts[::2]]
    parts[1::2] = [re.sub(r"\A\u201c(.*)\u201d\Z", r'"\1"', part) for part in parts[1::2]]
    return "".join(parts)


def _quote_key(match: re.Match[str]) -> str:
    word, after = match.groups()
    return f'"{word}"{after}' if after and not word.isascii() else match.group()


def _explain(message: str, text: str) -> str:
    cause, _, place = message.rpartition(" (at ")
    if cause.startswith(("Cannot overwrite", "Cannot declare", "Duplicate")):
        cause, remedy = "a key or table appears twice", "keep one"
    else:
        remedy = 'write key = value, with numbers like 0.5 and expressions in quotes, like "-pi/2"'
    cause = cause[:1].lower() + cause[1:80]
    if number := re.match(r"line (\d+)", place):
        line = text.split("\n")[int(number[1]) - 1].strip()
        return f"line {number[1]} ({quoted(line)}) is not valid TOML: {cause}; {remedy}"
    return f"the end of the file is not valid TOML: {cause}; {remedy}"
