"""Declares a layout once for both Python and C.

    class HeapEvent(SharedStruct):  # struct ug_heap_event
        address: u64
        name: Annotated[bytes, c_char * 8]

The class is a ctypes structure, so `bytes(event)`, `HeapEvent.from_buffer(memory, offset)`,
`HeapEvent.SIZE` and `HeapEvent.offset("name")` all work. `runtime/build.py` writes the C header.
"""

import ctypes
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

u8 = Annotated[int, ctypes.c_uint8]
u16 = Annotated[int, ctypes.c_uint16]
u32 = Annotated[int, ctypes.c_uint32]
u64 = Annotated[int, ctypes.c_uint64]
i32 = Annotated[int, ctypes.c_int32]
i64 = Annotated[int, ctypes.c_int64]

if TYPE_CHECKING:
    from _ctypes import _PyCStructType
else:
    _PyCStructType = type(ctypes.Structure)


class _Declared(_PyCStructType):
    def __init__(cls, name: str, bases: tuple[type, ...], namespace: dict[str, Any]) -> None:
        super().__init__(name, bases, namespace)
        if bases == (ctypes.Structure,):
            return
        hints = cls.__annotations__.items()
        cls._fields_ = [(field, getattr(hint, "__metadata__", [hint])[0]) for field, hint in hints]
        cls.SIZE = ctypes.sizeof(cls)  # type: ignore[arg-type]
        if sum(ctypes.sizeof(kind) for _, kind in cls._fields_) != cls.SIZE:
            raise TypeError(f"{name} has hidden padding; reorder its fields or add one")


class SharedStruct(ctypes.Structure, metaclass=_Declared):
    """A field is one of the integers above, another SharedStruct, or `Annotated[hint, ctypes array]`."""

    SIZE: ClassVar[int]

    @classmethod
    def offset(cls, field: str) -> int:
        found: int = getattr(cls, field).offset
        return found
