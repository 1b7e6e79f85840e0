"""The messages of scope's hooks. Each comment gives the two numbers, and then the data."""

from ctypes import c_uint8
from typing import Annotated

from underglass.analysis.interposition.layouts import MESSAGE_FIRST_FREE, SharedStruct, u32, u64

(
    SCOPE_READ,  # descriptor, count; the bytes if they may matter. A count of 0 is the end of the input
    SCOPE_WROTE,  # the same
    SCOPE_OPENED,  # descriptor, directory; FileFacts and the path
    SCOPE_CLOSED,  # descriptor
    SCOPE_CLOSED_RANGE,  # the first descriptor and the last
    SCOPE_FOUND_FILE,  # descriptor that was not seen to open, 0; FileFacts and the path
    SCOPE_SOCKET,  # descriptor, origin; SocketFacts
    SCOPE_DUPLICATED,  # the old descriptor and the new
    SCOPE_OPEN_FAILED,  # directory, errno; the path
    SCOPE_STAT_FAILED,  # the same
    SCOPE_DELETED,  # directory, 0; the path
    SCOPE_SOCKET_FAILED,  # descriptor, errno; after connect, the Address
    SCOPE_TLS_READ,  # descriptor, session; the plain text. A descriptor that is a guess is -2 minus itself
    SCOPE_TLS_WROTE,  # the same
    SCOPE_TLS_BEGAN,  # descriptor, session
    SCOPE_LOOKING_UP,  # 0, 0; the name
    SCOPE_LOOKED_UP,  # 0, 0; an Address for each answer
    SCOPE_CONSOLE,  # descriptor, 0; the bytes
    SCOPE_IDS,  # uid, gid
) = range(MESSAGE_FIRST_FREE, MESSAGE_FIRST_FREE + 19)

ORIGIN_FOUND, ORIGIN_ACCEPTED, ORIGIN_CONNECTED = range(3)
WANTS_CONSOLE = 1  # in the hooks' setting


class FileFacts(SharedStruct):
    mode: u32
    owner: u32
    group: u32


class Address(SharedStruct):
    """A struct sockaddr of any family."""

    size: u32
    content: Annotated[list[int], c_uint8 * 116]


class SocketFacts(SharedStruct):
    inode: u64
    type: u64
    local: Address
    peer: Address
