"""Which classes are "non-trivial for the purposes of calls" (Itanium C++ ABI, 1.1 and 3.1.2.3).

Clang says so in an attribute. For GCC it follows from the special member functions that a class declares.
"""

from underglass.dwarf import constants as dw
from underglass.dwarf.entries import Entry
from underglass.dwarf.types import RECORDS, Catalog, Type


def is_passed_by_reference(type: Type, catalog: Catalog) -> bool | None:
    if type.kind == "array":
        return type.target.is_passed_by_reference
    if type.kind not in RECORDS or type.entry is None:
        return False
    if convention := type.entry.number(dw.DW_AT_calling_convention):
        return convention == dw.DW_CC_pass_by_reference
    if type.is_declaration:
        return None
    children = type.entry.children(dw.DW_TAG_subprogram, dw.DW_TAG_inheritance)
    if any(child.number(dw.DW_AT_virtuality) for child in children):
        return True
    functions = [child for child in children if child.tag == dw.DW_TAG_subprogram]
    class_name = (type.entry.name or "").partition("<")[0]
    # An instance of a constructor template has its arguments in its name, and is never a copy or a move.
    copiers = [each for each in functions if each.name == class_name and _takes(each, type, catalog)]
    destructors = [each for each in functions if (each.name or "").startswith("~")]
    if any(map(_is_provided, copiers + destructors)):
        return True
    declared = [each for each in copiers if not each.number(dw.DW_AT_artificial)]
    if declared:
        if all(each.number(dw.DW_AT_deleted) for each in declared):
            return True
    elif any(
        each.name == "operator="
        and not each.number(dw.DW_AT_artificial)
        and _takes(each, type, catalog) == "rvalue reference"
        for each in functions
    ):
        return True  # Declaring a move assignment deletes the copy constructor and declares no other.
    answers = {member.type.is_passed_by_reference for member in type.members}
    return True if True in answers else None if None in answers else False


def _takes(function: Entry, owner: Type, catalog: Catalog) -> str | None:
    """The kind of reference, if a function's one parameter is a reference to its own class."""
    parameters = [each.type for each in catalog.signature(function).parameters if not each.is_artificial]
    if len(parameters) != 1:
        return None
    reference = parameters[0].bare
    if reference.kind not in ("reference", "rvalue reference"):
        return None
    referent = reference.target.bare
    return reference.kind if referent is owner or referent.name == owner.name else None


def _is_provided(function: Entry) -> bool:
    """Whether it has code of its own. GCC lists one that it wrote itself only if it is not trivial."""
    is_defaulted = function.number(dw.DW_AT_defaulted) == dw.DW_DEFAULTED_in_class
    return not is_defaulted and not function.number(dw.DW_AT_deleted)
