"""Checks standard input against a published format. Usage: check_format.py cyclonedx|markdown"""

import sys

import cmarkgfm
from cmarkgfm.cmark import Options
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator


def cyclonedx(text: str) -> None:
    error = JsonStrictValidator(SchemaVersion.V1_6).validate_str(text)
    if error:
        sys.exit(str(error))


def markdown(text: str) -> None:
    """Prints it as GitHub would show it, with any raw HTML left in."""
    print(cmarkgfm.github_flavored_markdown_to_html(text, options=Options.CMARK_OPT_UNSAFE))


{"cyclonedx": cyclonedx, "markdown": markdown}[sys.argv[1]](sys.stdin.read())
