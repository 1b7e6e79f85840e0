"""The calls whose arguments depend on a command. Each table starts at the first argument that does."""

from underglass.linux.syscall_arguments import (
    ALWAYS,
    NOTHING,
    RESULT,
    SUCCESS,
    TERMINATED,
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
    Term,
    UInt,
    ULong,
    Words,
)
from underglass.linux.syscall_structures import (
    FILTER,
    FLOCK,
    OPEN_FILE_LOCK,
    TIMEOUT,
    USER_DESC,
    Gather,
    Sized,
    socket_address,
)

_INT, _WORD, _TEXT = Int(""), ULong(""), String("")
_INT_OUT, _WORD_OUT = Out("", "int"), Out("", "ulong")


def _bytes_in(count: int | str) -> Memory:
    return In("", "char", count)


def _bytes_out(count: int | str, filled: str = "") -> Memory:
    return Out("", "char", count, filled)


FCNTL: dict[str, Term] = {
    "F_GETFD=1 F_GETFL=3 F_GETOWN=9 F_GETSIG=11 F_GETLEASE=1025 F_CREATED_QUERY=1028": NOTHING,
    "F_GETPIPE_SZ=1032 F_GET_SEALS=1034": NOTHING,
    "F_DUPFD=0 F_SETFD=2 F_SETFL=4 F_SETOWN=8 F_SETSIG=10 F_SETLEASE=1024 F_NOTIFY=1026": _INT,
    "F_DUPFD_QUERY=1027 F_DUPFD_CLOEXEC=1030 F_SETPIPE_SZ=1031 F_ADD_SEALS=1033": _INT,
    "F_GETLK=5": InOut("lock", FLOCK),
    "F_SETLK=6 F_SETLKW=7": In("lock", FLOCK),
    "F_OFD_GETLK=36": InOut("lock", OPEN_FILE_LOCK),
    "F_OFD_SETLK=37 F_OFD_SETLKW=38": In("lock", OPEN_FILE_LOCK),
    "F_SETOWN_EX=15 F_SET_RW_HINT=1036 F_SET_FILE_RW_HINT=1038": _bytes_in(8),
    "F_GETOWN_EX=16 F_GETOWNER_UIDS=17 F_GET_RW_HINT=1035 F_GET_FILE_RW_HINT=1037": _bytes_out(8),
}

_COMPARED, _LOCK = In("", "uint"), InOut("", "uint", when=ALWAYS)
FUTEX: dict[str, Term] = {  # uaddr, op, val, timeout or a count, uaddr2, val3
    "FUTEX_WAIT=0": Words(_COMPARED, NOTHING, _INT, TIMEOUT),
    "FUTEX_WAKE=1": Words(_WORD, NOTHING, _INT),
    "FUTEX_REQUEUE=3": Words(_WORD, NOTHING, _INT, _INT, _WORD),
    "FUTEX_CMP_REQUEUE=4": Words(_COMPARED, NOTHING, _INT, _INT, _WORD, _INT),
    "FUTEX_WAKE_OP=5": Words(_WORD, NOTHING, _INT, _INT, _INT_OUT, _INT),
    "FUTEX_LOCK_PI=6 FUTEX_LOCK_PI2=13": Words(_LOCK, NOTHING, NOTHING, TIMEOUT),
    "FUTEX_UNLOCK_PI=7 FUTEX_TRYLOCK_PI=8": _LOCK,
    "FUTEX_WAIT_BITSET=9": Words(_COMPARED, NOTHING, _INT, TIMEOUT, NOTHING, _INT),
    "FUTEX_WAKE_BITSET=10": Words(_WORD, NOTHING, _INT, NOTHING, NOTHING, _INT),
    "FUTEX_WAIT_REQUEUE_PI=11": Words(_COMPARED, NOTHING, _INT, TIMEOUT, _LOCK),
    "FUTEX_CMP_REQUEUE_PI=12": Words(_COMPARED, NOTHING, _INT, _INT, _LOCK, _INT),
}

PRCTL: dict[str, Term] = {
    """PR_GET_DUMPABLE=3 PR_GET_KEEPCAPS=7 PR_GET_TIMING=13 PR_GET_SECCOMP=21 PR_GET_SECUREBITS=27
    PR_GET_TIMERSLACK=30 PR_TASK_PERF_EVENTS_DISABLE=31 PR_TASK_PERF_EVENTS_ENABLE=32""": NOTHING,
    """PR_SET_PDEATHSIG=1 PR_SET_DUMPABLE=4 PR_SET_UNALIGN=6 PR_SET_KEEPCAPS=8 PR_SET_FPEMU=10 PR_SET_FPEXC=12
    PR_SET_TIMING=14 PR_SET_ENDIAN=20 PR_CAPBSET_READ=23 PR_CAPBSET_DROP=24 PR_SET_TSC=26 PR_SET_SECUREBITS=28
    PR_SET_TIMERSLACK=29 PR_SET_CHILD_SUBREAPER=36 PR_SET_PTRACER=0x59616d61""": _INT,
    # These fail unless the arguments that they have no use for are zero.
    """PR_MCE_KILL=33 PR_MCE_KILL_GET=34 PR_SET_NO_NEW_PRIVS=38 PR_GET_NO_NEW_PRIVS=39 PR_SET_THP_DISABLE=41
    PR_GET_THP_DISABLE=42 PR_CAP_AMBIENT=47 PR_GET_SPECULATION_CTRL=52 PR_SET_SPECULATION_CTRL=53
    PR_SET_TAGGED_ADDR_CTRL=55 PR_GET_TAGGED_ADDR_CTRL=56 PR_SET_IO_FLUSHER=57 PR_GET_IO_FLUSHER=58
    PR_SET_MDWE=65 PR_GET_MDWE=66 PR_SET_MEMORY_MERGE=67 PR_GET_MEMORY_MERGE=68
    PR_TIMER_CREATE_RESTORE_IDS=77""": Words(_INT, _INT, _INT, _INT),
    """PR_GET_PDEATHSIG=2 PR_GET_UNALIGN=5 PR_GET_FPEMU=9 PR_GET_FPEXC=11 PR_GET_ENDIAN=19 PR_GET_TSC=25
    PR_GET_CHILD_SUBREAPER=37""": _INT_OUT,
    "PR_SET_NAME=15": String("set-name", 15),
    "PR_GET_NAME=16": Out("get-name", "char", 16),
    "PR_SET_SECCOMP=22": Words(_INT, If("arg2 == SECCOMP_MODE_FILTER", In("filter", FILTER))),
    "PR_SET_MM=35": Words(
        _INT,
        Cases(
            "arg2",
            {
                "PR_SET_MM_AUXV=12": Words(_bytes_in("arg4"), _WORD),
                "PR_SET_MM_MAP=14": Words(_bytes_in("arg4"), _WORD),
                "PR_SET_MM_MAP_SIZE=15": _INT_OUT,
            },
            _WORD,
        ),
    ),
    "PR_GET_TID_ADDRESS=40": _WORD_OUT,
    "PR_SET_SYSCALL_USER_DISPATCH=59": Words(_INT, _WORD, _WORD, _WORD),
    "PR_SCHED_CORE=62": Words(_INT, _INT, _INT, If("arg2 == 0", _WORD_OUT, _WORD)),
    "PR_FUTEX_HASH=78": _INT,
    "PR_GET_AUXV=0x41555856": Words(_bytes_out("arg3", RESULT), _WORD),
    "PR_SET_VMA=0x53564d41": Words(_INT, _WORD, _WORD, String("name", 80)),
}

ARCH_PRCTL: dict[str, Term] = {
    "ARCH_GET_CPUID=0x1011": NOTHING,
    """ARCH_SET_GS=0x1001 ARCH_SET_FS=0x1002 ARCH_MAP_VDSO_X32=0x2001 ARCH_MAP_VDSO_32=0x2002
    ARCH_MAP_VDSO_64=0x2003""": _WORD,
    """ARCH_SET_CPUID=0x1012 ARCH_REQ_XCOMP_PERM=0x1023 ARCH_REQ_XCOMP_GUEST_PERM=0x1025
    ARCH_ENABLE_TAGGED_ADDR=0x4002 ARCH_SHSTK_ENABLE=0x5001 ARCH_SHSTK_DISABLE=0x5002 ARCH_SHSTK_LOCK=0x5003
    ARCH_SHSTK_UNLOCK=0x5004""": _INT,
    """ARCH_GET_FS=0x1003 ARCH_GET_GS=0x1004 ARCH_GET_XCOMP_SUPP=0x1021 ARCH_GET_XCOMP_PERM=0x1022
    ARCH_GET_XCOMP_GUEST_PERM=0x1024 ARCH_GET_UNTAG_MASK=0x4001 ARCH_GET_MAX_TAG_BITS=0x4003
    ARCH_SHSTK_STATUS=0x5005""": _WORD_OUT,
    "ARCH_CET_STATUS=0x3001": NOTHING,  # in no released kernel, but some C libraries ask at every start
}

_SET_LENGTH = Each(ULong("iov_len"), Inline(Changes("", "ulong")))
PTRACE: dict[str, Term] = {  # addr, data
    "PTRACE_TRACEME=0 PTRACE_KILL=8 PTRACE_ATTACH=16 PTRACE_INTERRUPT=0x4207 PTRACE_LISTEN=0x4208": NOTHING,
    "PTRACE_PEEKTEXT=1 PTRACE_PEEKDATA=2 PTRACE_PEEKUSER=3": Words(_WORD, Out("peek", "ulong")),
    "PTRACE_POKETEXT=4 PTRACE_POKEDATA=5 PTRACE_POKEUSER=6 PTRACE_SEIZE=0x4206": Words(_WORD, _WORD),
    """PTRACE_CONT=7 PTRACE_SINGLESTEP=9 PTRACE_DETACH=17 PTRACE_OLDSETOPTIONS=21 PTRACE_SYSCALL=24
    PTRACE_SYSEMU=31 PTRACE_SYSEMU_SINGLESTEP=32 PTRACE_SINGLEBLOCK=33 PTRACE_SETOPTIONS=0x4200""": {8: _INT},
    "PTRACE_GETREGS=12": {8: Out("getregs", "ulong", 27)},
    "PTRACE_SETREGS=13": {8: In("setregs", "ulong", 27)},
    "PTRACE_GETFPREGS=14": {8: Out("getfpregs", "char", 512)},
    "PTRACE_SETFPREGS=15": {8: In("setfpregs", "char", 416)},  # the rest is reserved
    "PTRACE_GET_THREAD_AREA=25": Words(_INT, Out("get_thread_area", "user_desc")),
    "PTRACE_SET_THREAD_AREA=26": Words(_INT, In("set_thread_area", USER_DESC)),
    "PTRACE_ARCH_PRCTL=30": Words(If("data == 0x1003 or data == 0x1004", _WORD_OUT, _WORD), _INT),
    "PTRACE_GETEVENTMSG=0x4201": {8: Out("geteventmsg", "ulong")},
    "PTRACE_GETSIGINFO=0x4202": {8: Out("getsiginfo", "siginfo_t")},
    "PTRACE_SETSIGINFO=0x4203": {8: In("setsiginfo", "int", 3)},
    "PTRACE_GETREGSET=0x4204": Words(
        _INT, Record("getregset", Words(Sized("iov_base", "iov_len"), _SET_LENGTH))
    ),
    "PTRACE_SETREGSET=0x4205": Words(
        _INT, Record("setregset", Words(In("iov_base", "char", "iov_len"), _SET_LENGTH))
    ),
    "PTRACE_PEEKSIGINFO=0x4209": Words(_bytes_in(16), Out("", "siginfo_t", "u32(addr + 12)", RESULT)),
    "PTRACE_GETSIGMASK=0x420a": Words(_WORD, _WORD_OUT),
    "PTRACE_SETSIGMASK=0x420b": Words(_WORD, _bytes_in(8)),
    "PTRACE_SECCOMP_GET_FILTER=0x420c": Words(_WORD, Changes("", "ulong", RESULT)),
    """PTRACE_SECCOMP_GET_METADATA=0x420d PTRACE_GET_SYSCALL_INFO=0x420e
    PTRACE_GET_RSEQ_CONFIGURATION=0x420f""": Words(_WORD, _bytes_out("addr", RESULT)),
    "PTRACE_SET_SYSCALL_USER_DISPATCH_CONFIG=0x4210": Words(_WORD, _bytes_in("addr")),
    "PTRACE_GET_SYSCALL_USER_DISPATCH_CONFIG=0x4211": Words(_WORD, _bytes_out("addr")),
    "PTRACE_SET_SYSCALL_INFO=0x4212": Words(_WORD, _bytes_in(1)),
}

_KEY_DATA = Words(_INT, _bytes_out("arg4", RESULT), _WORD)
_KEY_OPERATION = Record("params", {0: Int("key_id"), 4: UInt("in_len"), 8: UInt("out_len")})
KEYCTL: dict[str, Term] = {
    "KEYCTL_SESSION_TO_PARENT=18": NOTHING,
    """KEYCTL_REVOKE=3 KEYCTL_CLEAR=7 KEYCTL_SET_REQKEY_KEYRING=14 KEYCTL_ASSUME_AUTHORITY=16
    KEYCTL_INVALIDATE=21""": _INT,
    """KEYCTL_GET_KEYRING_ID=0 KEYCTL_SETPERM=5 KEYCTL_LINK=8 KEYCTL_UNLINK=9 KEYCTL_SET_TIMEOUT=15
    KEYCTL_GET_PERSISTENT=22""": Words(_INT, _INT),
    "KEYCTL_CHOWN=4 KEYCTL_NEGATE=13 KEYCTL_WATCH_KEY=32": Words(_INT, _INT, _INT),
    "KEYCTL_REJECT=19 KEYCTL_MOVE=30": Words(_INT, _INT, _INT, _INT),
    "KEYCTL_JOIN_SESSION_KEYRING=1": _TEXT,
    "KEYCTL_UPDATE=2": Words(_INT, _bytes_in("arg4"), _WORD),
    "KEYCTL_DESCRIBE=6 KEYCTL_READ=11 KEYCTL_GET_SECURITY=17": _KEY_DATA,
    "KEYCTL_SEARCH=10": Words(_INT, _TEXT, _TEXT, _INT),
    "KEYCTL_INSTANTIATE=12": Words(_INT, _bytes_in("arg4"), _WORD, _INT),
    "KEYCTL_INSTANTIATE_IOV=20": Words(_INT, Gather("", "_count"), UInt("_count"), _INT),
    "KEYCTL_DH_COMPUTE=23": Words(In("", "int", 3), _bytes_out("arg4", RESULT), _WORD, _WORD),
    "KEYCTL_PKEY_QUERY=24": Words(_INT, _WORD, _TEXT, _bytes_out(56)),
    "KEYCTL_PKEY_ENCRYPT=25 KEYCTL_PKEY_DECRYPT=26 KEYCTL_PKEY_SIGN=27": Words(
        _KEY_OPERATION, _TEXT, _bytes_in("u32(arg2 + 4)"), _bytes_out("u32(arg2 + 8)", RESULT)
    ),
    "KEYCTL_PKEY_VERIFY=28": Words(
        _KEY_OPERATION, _TEXT, _bytes_in("u32(arg2 + 4)"), _bytes_in("u32(arg2 + 8)")
    ),
    "KEYCTL_RESTRICT_KEYRING=29": Words(_INT, _TEXT, _TEXT),
    "KEYCTL_CAPABILITIES=31": Words(_bytes_out("arg3"), _WORD),
}


def _attr(members: dict[int, Term]) -> Term:
    """A member of bpf_attr that lies beyond the size given is zero, and so is not used."""
    return Record("", {offset: If(f"size > {offset}", term) for offset, term in members.items()}, ALWAYS)


def _element(**members: Term) -> Term:
    """A per-CPU map has a value for each processor that there could be, a number which is not known here."""
    offsets = {"key": 8, "value": 16, "flags": 24}
    per_cpu = "BPF_MAP_TYPE_PERCPU_HASH=5 BPF_MAP_TYPE_PERCPU_ARRAY=6 BPF_MAP_TYPE_LRU_PERCPU_HASH=10"
    known = Cases("map_info(map_fd, 0)", {per_cpu: If("0", NOTHING, None)}, NOTHING)
    return _attr({0: Each(UInt("map_fd"), known), **{offsets[name]: term for name, term in members.items()}})


def _log(size_at: int) -> Memory:
    return Changes("log_buf", "char", f"string(address, u32(here + {size_at}))", ALWAYS)


_KEY_SIZE, _VALUE_SIZE = "map_info(map_fd, 8)", "map_info(map_fd, 12)"
_KEY = In("key", "char", _KEY_SIZE)
_FIRST_WORD = _attr({0: UInt("")})
BPF: dict[str, Term] = {
    "BPF_MAP_CREATE=0": _attr({0: Inline(In("", "uint", 4))}),
    "BPF_MAP_LOOKUP_ELEM=1 BPF_MAP_LOOKUP_AND_DELETE_ELEM=21": _element(
        key=_KEY, value=Out("value", "char", _VALUE_SIZE, when=SUCCESS)
    ),
    "BPF_MAP_UPDATE_ELEM=2": _element(key=_KEY, value=In("value", "char", _VALUE_SIZE), flags=ULong("flags")),
    "BPF_MAP_DELETE_ELEM=3": _element(key=_KEY),
    "BPF_MAP_GET_NEXT_KEY=4": _element(key=_KEY, value=Out("next_key", "char", _KEY_SIZE, when=SUCCESS)),
    "BPF_PROG_LOAD=5": _attr(
        {
            0: UInt("prog_type"),
            4: UInt("insn_cnt"),
            8: In("insns", "ulong", "insn_cnt"),
            16: String("license"),
            32: _log(-4),
            140: Inline(Changes("", "uint")),
        }
    ),
    "BPF_OBJ_PIN=6 BPF_OBJ_GET=7 BPF_RAW_TRACEPOINT_OPEN=17": _attr({0: String("name")}),
    "BPF_PROG_ATTACH=8 BPF_PROG_DETACH=9 BPF_LINK_CREATE=28 BPF_LINK_UPDATE=29": _attr(
        {0: Inline(In("", "uint", 3))}
    ),
    "BPF_PROG_TEST_RUN=10": _attr(
        {
            0: UInt("prog_fd"),
            4: Inline(Changes("retval", "uint")),
            12: Inline(Changes("data_size_out", "uint")),
            16: In("data_in", "char", "u32(here - 8)"),
            24: Changes("data_out", "char", "u32(here - 12)", SUCCESS),
            36: Inline(Changes("duration", "uint")),
            44: Inline(Changes("ctx_size_out", "uint")),
            56: Changes("ctx_out", "char", "u32(here - 12)", SUCCESS),
        }
    ),
    "BPF_PROG_GET_NEXT_ID=11 BPF_MAP_GET_NEXT_ID=12 BPF_BTF_GET_NEXT_ID=23 BPF_LINK_GET_NEXT_ID=31": _attr(
        {0: UInt("start_id"), 4: Inline(Out("next_id", "uint", when=SUCCESS))}
    ),
    """BPF_PROG_GET_FD_BY_ID=13 BPF_MAP_GET_FD_BY_ID=14 BPF_BTF_GET_FD_BY_ID=19 BPF_MAP_FREEZE=22
    BPF_LINK_GET_FD_BY_ID=30 BPF_ENABLE_STATS=32 BPF_ITER_CREATE=33 BPF_LINK_DETACH=34 BPF_PROG_BIND_MAP=35
    BPF_TOKEN_CREATE=36""": _FIRST_WORD,
    "BPF_OBJ_GET_INFO_BY_FD=15": _attr(
        {
            0: UInt("bpf_fd"),
            4: Inline(InOut("info_len", "uint")),
            8: Out("info", "char", "u32(here - 4)", when=SUCCESS),
        }
    ),
    "BPF_PROG_QUERY=16": _attr(
        {
            0: Inline(In("", "uint", 3)),
            12: Inline(Changes("attach_flags", "uint")),
            16: Out("prog_ids", "uint", "before(u32(here + 8))", "u32(here + 8)"),
            24: Inline(InOut("prog_cnt", "uint")),
        }
    ),
    "BPF_BTF_LOAD=18": _attr(
        {0: In("btf", "char", "u32(here + 16)"), 8: _log(12), 28: Inline(Changes("", "uint"))}
    ),
}

SECCOMP: dict[str, Term] = {
    "SECCOMP_SET_MODE_STRICT=0": _WORD,
    "SECCOMP_SET_MODE_FILTER=1": In("", FILTER),
    "SECCOMP_GET_ACTION_AVAIL=2": In("", "uint"),
    "SECCOMP_GET_NOTIF_SIZES=3": Out("", "ushort", 3),
}

_OWNER: dict[int, Term] = {4: UInt("uid"), 8: UInt("gid"), 20: Short("mode")}
SHMCTL: dict[str, Term] = {
    "IPC_RMID=0 SHM_LOCK=11 SHM_UNLOCK=12": NOTHING,
    "IPC_SET=1": Record("", _OWNER),
    "IPC_STAT=2 SHM_STAT=13 SHM_STAT_ANY=15": _bytes_out(112),
    "IPC_INFO=3": _bytes_out(72),
    "SHM_INFO=14": _bytes_out(48),
}
MSGCTL: dict[str, Term] = {
    "IPC_RMID=0": NOTHING,
    "IPC_SET=1": Record("", {**_OWNER, 88: ULong("msg_qbytes")}),
    "IPC_STAT=2 MSG_STAT=11 MSG_STAT_ANY=13": _bytes_out(120),
    "IPC_INFO=3 MSG_INFO=12": _bytes_out(32),
}
SEMCTL: dict[str, Term] = {  # semnum, cmd, arg
    "IPC_RMID=0": NOTHING,
    "GETPID=11 GETVAL=12 GETNCNT=14 GETZCNT=15": _INT,
    "SETVAL=16": {0: _INT, 16: _INT},
    "IPC_SET=1": {16: Record("", _OWNER)},
    "IPC_STAT=2 SEM_STAT=18 SEM_STAT_ANY=20": {16: _bytes_out(104)},
    "IPC_INFO=3 SEM_INFO=19": {16: _bytes_out(40)},
    "GETALL=13": {16: Out("", "ushort", "semaphores(semid)")},
    "SETALL=17": {16: In("", "ushort", "semaphores(semid)")},
}

_OPTION_TEXT = If("optlen > 0", String("", "optlen"))
_GROUP: dict[int, Term] = {0: UInt("interface"), 8: socket_address(128)}
_MULTICAST: dict[str, Term] = {
    "MCAST_JOIN_GROUP=42 MCAST_LEAVE_GROUP=45": Record("", _GROUP),
    """MCAST_BLOCK_SOURCE=43 MCAST_UNBLOCK_SOURCE=44 MCAST_JOIN_SOURCE_GROUP=46
    MCAST_LEAVE_SOURCE_GROUP=47""": Record("", {**_GROUP, 136: socket_address(128)}),
    "MCAST_MSFILTER=48": Record("", {**_GROUP, 136: Inline(In("", "uint", 2))}),
}
_OPTIONS_BY_LEVEL: dict[str, dict[str, Term]] = {
    "SOL_IP=0 SOL_IPV6=41": _MULTICAST,
    "SOL_SOCKET=1": {
        "SO_LINGER=13": Record("", {0: Int("l_onoff"), 4: If("l_onoff", Int("l_linger"))}),
        "SO_BINDTODEVICE=25": _OPTION_TEXT,
        "SO_ATTACH_FILTER=26 SO_ATTACH_REUSEPORT_CBPF=51": In("", FILTER),
        "SO_DETACH_FILTER=27 SO_DETACH_REUSEPORT_BPF=68": _WORD,
    },
    "SOL_TCP=6": {
        "TCP_CONGESTION=13 TCP_ULP=31": _OPTION_TEXT,
        "TCP_MD5SIG=14 TCP_MD5SIG_EXT=32": Record(
            "",
            {
                0: socket_address(128),
                130: Short("tcpm_keylen"),
                136: Inline(In("tcpm_key", "char", "min(tcpm_keylen, 80)")),
            },
        ),
    },
    "SOL_PACKET=263": {
        "PACKET_ADD_MEMBERSHIP=1 PACKET_DROP_MEMBERSHIP=2": Record(
            "",
            {
                0: Int("mr_ifindex"),
                4: Short("mr_type"),
                6: Short("mr_alen"),
                8: Inline(In("mr_address", "char", "min(mr_alen, optlen - 8)")),
            },
        )
    },
}
_OPTION = In("optval", "char", "optlen")
OPTION_IN = Cases(
    "level",
    {level: Cases("optname", options, _OPTION) for level, options in _OPTIONS_BY_LEVEL.items()},
    _OPTION,
    _OPTION,
)
OPTION_OUT = If(
    "level != 1 or optname != 26",
    Sized("optval", "i32(optlen)"),
    Out("optval", "ulong", "before(i32(optlen))", "i32(optlen)"),  # SO_GET_FILTER counts instructions
)

SYSLOG: dict[str, Term] = {
    "SYSLOG_ACTION_READ=2 SYSLOG_ACTION_READ_ALL=3 SYSLOG_ACTION_READ_CLEAR=4": Words(
        _bytes_out("size", RESULT), _INT
    ),
    "SYSLOG_ACTION_CONSOLE_LEVEL=8": {8: _INT},
}
SYSFS: dict[str, Term] = {
    "SYSFS_INDEX=1": _TEXT,
    "SYSFS_NAME=2": Words(_INT, Changes("", "char", TERMINATED)),
    "SYSFS_COUNT=3": NOTHING,
}
MODIFY_LDT: dict[str, Term] = {
    "LDT_READ=0 LDT_READ_DEFAULT=2": _bytes_out("bytecount", RESULT),
    "LDT_WRITE_OLD=1 LDT_WRITE=0x11": In("", USER_DESC),
}
QUOTACTL: dict[str, Term] = {  # by the command without its type of quota
    "Q_SYNC=0x800001 Q_QUOTAOFF=0x800003 Q_XQUOTASYNC=0x5807": NOTHING,
    "Q_QUOTAON=0x800002": _TEXT,
    "Q_GETFMT=0x800004": _INT_OUT,
    "Q_GETINFO=0x800005": _bytes_out(24),
    "Q_SETINFO=0x800006": Record("", {20: UInt("dqi_valid")}),
    "Q_GETQUOTA=0x800007 Q_GETNEXTQUOTA=0x800009": _bytes_out(72),
    "Q_SETQUOTA=0x800008": Record("", {64: UInt("dqb_valid")}),
    "Q_XQUOTAON=0x5801 Q_XQUOTAOFF=0x5802 Q_XSETQLIM=0x5804 Q_XQUOTARM=0x5806": In("", "uint"),
    "Q_XGETQUOTA=0x5803 Q_XGETNEXTQUOTA=0x5809": _bytes_out(112),
    "Q_XGETQSTAT=0x5805": _bytes_out(80),
    "Q_XGETQSTATV=0x5808": _bytes_out(160),
}
FSCONFIG: dict[str, Term] = {
    """FSCONFIG_SET_FLAG=0 FSCONFIG_SET_FD=5 FSCONFIG_CMD_CREATE=6 FSCONFIG_CMD_RECONFIGURE=7
    FSCONFIG_CMD_CREATE_EXCL=8""": _WORD,
    "FSCONFIG_SET_STRING=1 FSCONFIG_SET_PATH=3 FSCONFIG_SET_PATH_EMPTY=4": _TEXT,
    "FSCONFIG_SET_BINARY=2": _bytes_in("aux"),
}
LANDLOCK_RULES: dict[str, Term] = {
    "LANDLOCK_RULE_PATH_BENEATH=1": _bytes_in(12),
    "LANDLOCK_RULE_NET_PORT=2": _bytes_in(16),
}
KCMP: dict[str, Term] = {"KCMP_FILE=0": Words(_INT, _INT), "KCMP_EPOLL_TFD=7": Words(_INT, In("", "uint", 3))}
