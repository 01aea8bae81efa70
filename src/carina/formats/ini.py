"""The syntax of Vela's configuration files, as people really write them."""

import configparser
import re

from carina.errors import InvalidConfig


def read_ini(data: bytes, source: str) -> dict[str, dict[str, str]]:
    """Each section's keys and values, spelt as in the file."""
    text = data.decode("utf-8-sig", errors="replace")
    if "\0" in text:
        raise InvalidConfig(f"{source} is not UTF-8 text", help="save it as UTF-8")
    # configparser would join an indented line to the one above, and needs a space before a trailing comment.
    lines = [re.split("[;#]", line, maxsplit=1)[0].strip() for line in re.split("\r\n?|\n", text)]
    parser = configparser.ConfigParser(interpolation=None)
    parser.optionxform = str  # type: ignore[assignment, method-assign]
    try:
        parser.read_file(lines, source)
    except configparser.DuplicateSectionError as error:
        raise InvalidConfig(f"{source}, line {error.lineno}: section [{error.section}] appears twice") from None
    except configparser.DuplicateOptionError as error:
        raise InvalidConfig(f"{source}, line {error.lineno}: [{error.section}] sets {error.option} twice") from None
    except configparser.MissingSectionHeaderError as error:
        raise InvalidConfig(
            f"{source}, line {error.lineno}: {error.line[:60]!r} comes before any section",
            help="start with a line such as [System_Config.NAME]; comments start with ; or #",
        ) from None
    except configparser.ParsingError as error:
        number = error.errors[0][0]
        raise InvalidConfig(
            f"{source}, line {number}: {lines[number - 1][:60]!r} is neither [section] nor key=value"
        ) from None
    return {
        ".".join(part.strip() for part in name.split(".")): {
            key: value.strip("\"'") for key, value in parser[name].items()
        }
        for name in parser.sections()
    }
