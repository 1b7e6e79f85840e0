"""What is hidden unless it is asked for."""

import re

HIDDEN = "(hidden)"
_NAME = rb"(?i:authorization|cookie|api-?key|token|secret|password)"
_IN_TEXT = re.compile(rb"(%b[\w-]{0,32}:[ \t]*)[^\0\r\n]+|(://)[^/\0\s]+(?=@)" % _NAME)
# The options that make such a header, or a body.
_LONG = rb"--(?:(?:\w+-)?(?:user|password|data)|cookie|oauth2-bearer|json|(?:data|form)(?:-\w+)?)[\0 =]"
_OPTIONS = {b"curl": rb"%b|-[fgGiIkLNsSv]{0,9}[bdFuU][\0 ]?" % _LONG, b"wget": _LONG}


def is_credential(header: bytes) -> bool:
    return bool(re.search(_NAME, header))


def hide(text: bytes) -> bytes:
    """The values of such headers, and the user and password of a URL."""
    return _IN_TEXT.sub(rb"\1\2" + HIDDEN.encode(), text)


def hide_in_command(arguments: bytes) -> bytes:
    """Each ends with a zero. In a shell's script, the rest of the line is hidden too."""
    for program, options in _OPTIONS.items():
        before, name, after = arguments.partition(program)
        if name:
            hidden = re.sub(rb"([\0\s](?:%b))[^\0\n]+" % options, rb"\1" + HIDDEN.encode(), after)
            arguments = before + name + hidden
    return hide(arguments)
