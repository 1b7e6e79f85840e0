"""Types and functions as C and C++ declare them."""

from underglass.dwarf import constants as dw
from underglass.dwarf.types import QUALIFIERS, RECORDS, Signature, Type

_SIGILS = {"pointer": "*", "reference": "&", "rvalue reference": "&&", "member pointer": "::*"}


def declaration(type: Type, declarator: str = "") -> str:
    """`declaration(t, "name")` gives, for instance, `int (*name)[3]`."""
    if type.kind in _SIGILS and type.entry and not type.entry.name:
        owner = type.entry.reference(dw.DW_AT_containing_type)
        declarator = f"{owner.qualified_name if owner else ''}{_SIGILS[type.kind]}{declarator}"
        binds_tighter = _unqualified(type.target).kind in ("array", "function")
        return declaration(type.target, f"({declarator})" if binds_tighter else declarator)
    if type.kind in QUALIFIERS:
        if _unqualified(type).kind in _SIGILS:
            return declaration(type.target, f"{type.kind} {declarator}".rstrip())
        rest = declaration(type.target, declarator)
        # GCC qualifies both an array and its elements.
        return rest if rest.startswith(f"{type.kind} ") else f"{type.kind} {rest}"
    if type.kind in ("array", "vector"):
        return declaration(type.target, f"{declarator}[{'' if type.count is None else type.count}]")
    if type.signature:
        return function_declaration(type.signature, declarator)
    name = type.name or "{...}"
    if type.kind in (*RECORDS, "enum") and type.entry and (not type.name or type.entry.unit.language == "C"):
        name = f"{type.kind} {name}"
    return f"{name}{'' if declarator[:1] in ('', '[') else ' '}{declarator}"


def function_declaration(signature: Signature, name: str) -> str:
    listed = [
        declaration(each.type, each.name or "") for each in signature.parameters if not each.is_artificial
    ]
    if signature.is_variadic and signature.is_prototyped:
        listed.append("...")
    return declaration(signature.result, f"{name}({', '.join(listed)})")


def _unqualified(type: Type) -> Type:
    return _unqualified(type.target) if type.kind in QUALIFIERS else type
