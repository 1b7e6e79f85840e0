"""The requests of ioctl. One is listed if its number does not say, or says wrongly, what it moves."""

from underglass.linux.syscall_arguments import (
    ALWAYS,
    NOTHING,
    SUCCESS,
    Address,
    Cases,
    Changes,
    Each,
    If,
    In,
    Inline,
    InOut,
    Int,
    Memory,
    Out,
    Record,
    Short,
    String,
    Struct,
    Term,
    UInt,
    ULong,
    Varies,
)
from underglass.linux.syscall_structures import Sized


def _reads(size: int | str) -> Memory:
    return In("*", "char", size)


def _writes(size: int | str) -> Memory:
    return Out("*", "char", size)


_INT, _WORD = Int(""), ULong("")
# Flags and the line discipline, then the control characters that Linux gives a meaning.
_TERMIOS: dict[int, Term] = {0: Inline(In("", "uint", 4)), 17: Inline(In("", "char", 17))}

_TERMINALS: dict[str, Term] = {
    """TIOCEXCL=0x540c TIOCNXCL=0x540d TIOCCONS=0x541d TIOCNOTTY=0x5422 TIOCSBRK=0x5427 TIOCCBRK=0x5428
    TIOCVHANGUP=0x5437 TIOCSERCONFIG=0x5453""": NOTHING,
    """TCSBRK=0x5409 TCXONC=0x540a TCFLSH=0x540b TIOCSCTTY=0x540e TCSBRKP=0x5425 TIOCSIG=0x40045436
    TIOCGPTPEER=0x5441 TIOCMIWAIT=0x545c KIOCSOUND=0x4b2f KDMKTONE=0x4b30 KDSETLED=0x4b32 KDSETMODE=0x4b3a
    KDSKBMODE=0x4b45 VT_RELDISP=0x5605 VT_ACTIVATE=0x5606 VT_WAITACTIVE=0x5607 VT_DISALLOCATE=0x5608""": _INT,
    "TCGETS=0x5401 TIOCGLCKTRMIOS=0x5456": _writes(36),
    "TCSETS=0x5402 TCSETSW=0x5403 TCSETSF=0x5404 TIOCSLCKTRMIOS=0x5457": Record("*", _TERMIOS),
    "TCSETS2=0x402c542b TCSETSW2=0x402c542c TCSETSF2=0x402c542d": Record("*", _TERMIOS),
    "TCGETA=0x5405": _writes(18),
    "TCSETA=0x5406 TCSETAW=0x5407 TCSETAF=0x5408": _reads(17),
    """TIOCGPGRP=0x540f TIOCOUTQ=0x5411 TIOCMGET=0x5415 TIOCGSOFTCAR=0x5419 TIOCGETD=0x5424 TIOCGSID=0x5429
    TIOCGPTN=0x80045430 TIOCSERGETLSR=0x5459 KDGETMODE=0x4b3b KDGKBMODE=0x4b44 VT_OPENQRY=0x5600""": _writes(
        4
    ),
    """TIOCSPGRP=0x5410 TIOCMBIS=0x5416 TIOCMBIC=0x5417 TIOCMSET=0x5418 TIOCSSOFTCAR=0x541a TIOCPKT=0x5420
    TIOCSETD=0x5423 TIOCSPTLCK=0x40045431""": _reads(4),
    "TIOCSTI=0x5412": _reads(1),
    "KDGETLED=0x4b31 KDGKBTYPE=0x4b33": _writes(1),
    "TIOCGWINSZ=0x5413 VT_GETMODE=0x5601": _writes(8),
    "TIOCSWINSZ=0x5414": _reads(4),  # the size in pixels is only handed back
    "VT_SETMODE=0x5602": _reads(6),
    "VT_GETSTATE=0x5603": Record("*", {0: Inline(Out("", "ushort")), 4: Inline(Out("", "ushort"))}),
    "TIOCLINUX=0x541c": InOut("*", "char"),
    "TIOCGSERIAL=0x541e": _writes(72),
    "TIOCSSERIAL=0x541f": _reads(32),
    "TIOCGRS485=0x542e": _writes(32),
    "TIOCSRS485=0x542f": Record("*", {0: Each(UInt(""), Inline(Out("", "char", 32)))}),
    "TIOCGICOUNT=0x545d": _writes(80),
}

_EXTENTS: dict[int, Term] = {
    0: Inline(In("", "ulong", 2)),
    16: Inline(InOut("fm_flags", "uint", when=ALWAYS)),
    20: Inline(Out("fm_mapped_extents", "uint", when=ALWAYS)),
    24: UInt("fm_extent_count"),
    32: Inline(Out("fm_extents", "char", "56 * fm_extent_count", "56 * u32(here - 12)", SUCCESS)),
}
_DESTINATION = Struct(
    "file_dedupe_range_info", 32, {0: Inline(In("", "ulong", 2)), 16: Inline(Out("", "uint", 3))}
)
_FILES: dict[str, Term] = {
    "FIONCLEX=0x5450 FIOCLEX=0x5451 FIFREEZE=0xc0045877 FITHAW=0xc0045878": NOTHING,
    "FICLONE=0x40049409": _INT,
    "FIONBIO=0x5421 FIOASYNC=0x5452 FS_IOC_SETFLAGS=0x40086602 FS_IOC_SETVERSION=0x40087602": _reads(4),
    "FIONREAD=0x541b FIGETBSZ=2 FS_IOC_GETFLAGS=0x80086601 FS_IOC_GETVERSION=0x80087601": _writes(4),
    "FIOQSIZE=0x5460": _writes(8),
    "FIBMAP=1": InOut("*", "int"),
    "FS_IOC_FSSETXATTR=0x401c5820": _reads(8),
    "FS_IOC_SETFSLABEL=0x41009432": String("*", 256),
    "FS_IOC_FIEMAP=0xc020660b": Record("*", _EXTENTS, ALWAYS),
    "FIDEDUPERANGE=0xc0189436": Record(
        "*", {0: Inline(In("", "ulong", 3)), 24: Inline(In("info", _DESTINATION, "u16(here - 8)"))}
    ),
    "NS_GET_USERNS=0xb701 NS_GET_PARENT=0xb702 NS_GET_NSTYPE=0xb703": NOTHING,
    "NS_GET_OWNER_UID=0xb704": _writes(4),
    "PERF_EVENT_IOC_ENABLE=0x2400 PERF_EVENT_IOC_DISABLE=0x2401 PERF_EVENT_IOC_REFRESH=0x2402": _INT,
    "PERF_EVENT_IOC_RESET=0x2403 PERF_EVENT_IOC_SET_OUTPUT=0x2405 PERF_EVENT_IOC_SET_BPF=0x40042408": _INT,
    "PERF_EVENT_IOC_PAUSE_OUTPUT=0x40042409": _INT,
    "PERF_EVENT_IOC_SET_FILTER=0x40082406": String("*"),
    "UFFDIO_UNREGISTER=0x8010aa01 UFFDIO_WAKE=0x8010aa02": _reads(16),
}

_SCSI: dict[int, Term] = {
    0: Inline(In("", "uint", 4)),
    16: If(
        "u16(here - 6)",
        Address("dxferp"),
        If(
            "i32(here - 12) == -2",  # SG_DXFER_TO_DEV
            In("dxferp", "char", "u32(here - 4)"),
            Out("dxferp", "char", "u32(here - 4)"),
        ),
    ),
    24: In("cmdp", "char", "u8(here - 16)"),
    32: Out("sbp", "char", "u8(here - 23)", "u8(here + 35)"),
    64: Inline(Out("", "char", 20)),
}
_BLOCK_DEVICES: dict[str, Term] = {
    "BLKRRPART=0x125f BLKFLSBUF=0x1261 LOOP_CLR_FD=0x4c01 LOOP_SET_CAPACITY=0x4c07": NOTHING,
    """BLKRASET=0x1262 BLKFRASET=0x1264 LOOP_SET_FD=0x4c00 LOOP_CHANGE_FD=0x4c06 LOOP_SET_DIRECT_IO=0x4c08
    LOOP_SET_BLOCK_SIZE=0x4c09 LOOP_CTL_ADD=0x4c80 LOOP_CTL_REMOVE=0x4c81 CDROM_DRIVE_STATUS=0x5326""": _INT,
    "LOOP_CTL_GET_FREE=0x4c82 CDROM_GET_CAPABILITY=0x5331": NOTHING,
    "BLKROSET=0x125d BLKBSZSET=0x40081271": _reads(4),
    "BLKSECTGET=0x1267 BLKROTATIONAL=0x127e": _writes(2),
    """BLKROGET=0x125e BLKSSZGET=0x1268 BLKBSZGET=0x80081270 BLKIOMIN=0x1278 BLKIOOPT=0x1279
    BLKALIGNOFF=0x127a BLKPBSZGET=0x127b BLKDISCARDZEROES=0x127c SG_GET_VERSION_NUM=0x2282""": _writes(4),
    "BLKGETSIZE=0x1260 BLKRAGET=0x1263 BLKFRAGET=0x1265 BLKGETSIZE64=0x80081272": _writes(8),
    "BLKDISCARD=0x1277 BLKSECDISCARD=0x127d BLKZEROOUT=0x127f": _reads(16),
    "BLKPG=0x1269": Record("*", {0: Int("op"), 16: Record("data", {16: Int("pno")})}),
    "HDIO_GETGEO=0x301": _writes(16),
    "HDIO_GET_IDENTITY=0x30d": _writes(512),
    "LOOP_SET_STATUS64=0x4c04": Record("*", {24: Inline(In("", "ulong", 2))}),
    "LOOP_GET_STATUS64=0x4c05": _writes(232),
    "LOOP_CONFIGURE=0x4c0a": _reads(8),
    "SG_IO=0x2285": Record("*", _SCSI),
}

_NAME: Term = {0: Inline(String("", 15)), 15: Inline(Changes("", "char"))}  # the kernel ends it


def _interface(member: Term) -> Term:
    """A struct ifreq: the name of an interface, and one member of a union."""
    return Record("*", {0: _NAME, 16: member})


def _gives(size: int) -> Term:
    return _interface(Inline(Out("", "char", size)))


_ETHTOOL_SIZES = {
    "ETHTOOL_GSET=1": 44,
    "ETHTOOL_GDRVINFO=3": 196,
    "ETHTOOL_GWOL=5": 20,
    """ETHTOOL_GMSGLVL=7 ETHTOOL_GLINK=0xa ETHTOOL_GRXCSUM=0x14 ETHTOOL_GTXCSUM=0x16 ETHTOOL_GSG=0x18
    ETHTOOL_GTSO=0x1e ETHTOOL_GGSO=0x23 ETHTOOL_GFLAGS=0x25 ETHTOOL_GGRO=0x2b""": 8,
    "ETHTOOL_GRINGPARAM=0x10 ETHTOOL_GCHANNELS=0x3c": 36,
    "ETHTOOL_GET_TS_INFO=0x41": 44,
}
_ETHTOOL: dict[str, Term] = {
    **{commands: Inline(Out("", "char", size)) for commands, size in _ETHTOOL_SIZES.items()},
    "ETHTOOL_GPERMADDR=0x20": Inline(Changes("", "char", "8 + u32(here + 4)")),
    "ETHTOOL_GLINKSETTINGS=0x4c": Inline(
        Changes("", "uint", "12 + 3 * (u8(here + 15) if u8(here + 15) < 128 else 0)")
    ),
}
_SOCKETS: dict[str, Term] = {
    "IOCTL_VM_SOCKETS_GET_LOCAL_CID=0x7b9": _writes(4),
    "FIOSETOWN=0x8901 SIOCSPGRP=0x8902": _reads(4),
    "FIOGETOWN=0x8903 SIOCGPGRP=0x8904 SIOCATMARK=0x8905 SIOCOUTQNSD=0x894b": _writes(4),
    "SIOCGSTAMP_OLD=0x8906 SIOCGSTAMPNS_OLD=0x8907": _writes(16),
    "SIOCGSKNS=0x894c": NOTHING,
    "SIOCADDRT=0x890b SIOCDELRT=0x890c SIOCDARP=0x8953 SIOCSARP=0x8955": _WORD,  # the layout goes by family
    "SIOCGARP=0x8954": Record(
        "*", {0: Short("sa_family"), 4: UInt("sin_addr"), 16: Inline(Out("", "char", 20))}
    ),
    "SIOCGIFNAME=0x8910": Record("*", {0: Inline(Out("ifr_name", "char", 16)), 16: Int("ifr_ifindex")}),
    "SIOCGIFCONF=0x8912": Record(
        "*", {0: Each(If("ifc_buf", Int("ifc_len")), Inline(Out("", "int"))), 8: Sized("ifc_buf", "ifc_len")}
    ),
    "SIOCGIFFLAGS=0x8913 SIOCGIFPFLAGS=0x8935": _gives(2),
    "SIOCGIFMETRIC=0x891d SIOCGIFMTU=0x8921 SIOCGIFINDEX=0x8933 SIOCGIFTXQLEN=0x8942": _gives(4),
    """SIOCGIFADDR=0x8915 SIOCGIFDSTADDR=0x8917 SIOCGIFBRDADDR=0x8919 SIOCGIFNETMASK=0x891b
    SIOCGIFHWADDR=0x8927""": _gives(16),
    "SIOCGIFMAP=0x8970": _gives(24),
    "SIOCGMIIPHY=0x8947 SIOCGMIIREG=0x8948": _gives(8),
    "SIOCSIFFLAGS=0x8914 SIOCSIFPFLAGS=0x8934": _interface(Short("ifr_flags")),
    """SIOCSIFMETRIC=0x891e SIOCSIFMTU=0x8922 SIOCSIFTXQLEN=0x8943 SIOCBRADDIF=0x89a2
    SIOCBRDELIF=0x89a3""": _interface(Int("")),
    "SIOCSIFADDR=0x8916 SIOCDIFADDR=0x8936": _WORD,  # for IPv6 it is no ifreq
    "SIOCSIFDSTADDR=0x8918 SIOCSIFBRDADDR=0x891a SIOCSIFNETMASK=0x891c": _interface({4: UInt("sin_addr")}),
    "SIOCSIFHWADDR=0x8924 SIOCADDMULTI=0x8931 SIOCDELMULTI=0x8932": _interface(
        Inline(In("ifr_hwaddr", "char", 8))
    ),
    "SIOCSIFNAME=0x8923": _interface(Inline(String("ifr_newname", 15))),
    "SIOCBRADDBR=0x89a0 SIOCBRDELBR=0x89a1": String("*", 15),
    "SIOCETHTOOL=0x8946": _interface(
        Record("ifr_data", {0: Each(UInt("cmd"), Cases("u32(here)", _ETHTOOL))})
    ),
    "SIOCSHWTSTAMP=0x89b0": _interface(InOut("ifr_data", "int", 3)),
    "SIOCGHWTSTAMP=0x89b1": _interface(Out("ifr_data", "int", 3)),
    "SIOCGIWNAME=0x8b01": _gives(16),
    "TUNSETIFF=0x400454ca": Record(
        "*", {0: Each(_NAME, Inline(Changes("", "char", 16))), 16: Short("ifr_flags")}
    ),
    "TUNGETIFF=0x800454d2": _writes(40),
    """TUNSETNOCSUM=0x400454c8 TUNSETDEBUG=0x400454c9 TUNSETPERSIST=0x400454cb TUNSETOWNER=0x400454cc
    TUNSETLINK=0x400454cd TUNSETGROUP=0x400454ce TUNSETOFFLOAD=0x400454d0""": _INT,
}

# Any other request has its direction in bits 30 and 31 and its size in bits 16 to 29. Where it both reads
# and writes, nothing tells the input from the room for output, so none counts as read. Some drivers declare
# a pointer and take a number, and no pointer is as small as most numbers.
_SIZE = "request >> 16 & 0x3fff"
_BY_NUMBER = If(
    f"request >> 30 and {_SIZE}",
    If("arg >= 0x10000", If("request >> 31", Out("generic", "char", _SIZE), In("generic", "char", _SIZE))),
    None,
)
IOCTL = Varies("arg", "request", _TERMINALS | _FILES | _BLOCK_DEVICES | _SOCKETS, _BY_NUMBER)
