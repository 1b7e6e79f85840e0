"""Seeded damage to input, and the verdict on a parser that reads it."""

import json
import re
import resource
import signal
import traceback
import warnings
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

from underglass.errors import UnderglassError, UnderglassWarning

NUMBERS = ["0", "-1", "1", "007", "0x", "1e999", "nan", "²", "٣", "9" * 20, "9" * 400, "9" * 5000, str(2**63)]
MARKS = [*"\0\n\r\t \"'\\%*?+-.,:;=@/|()[]{}<>&#", "\x85", "é", "\udcff", "\\ud800", "&#0;", "{99999999999}"]
VALUES = [
    None,
    True,
    0,
    -1,
    10**30,
    10**400,
    1e308,
    float("nan"),
    "",
    "x",
    "\ud800",
    "\0",
    [],
    [[]],
    {},
    {"": 1},
]
_HANG = 20  # seconds of processor time for one input, where milliseconds are usual
_HUGE = 1 << 30  # bytes more than the test has already


def mutate_text(text, dice):
    """A few words or lines are dropped, repeated, exchanged or replaced; or the text is cut short."""
    if dice.random() < 0.03:
        return text[: dice.randrange(len(text))]
    parts = re.findall(dice.choice([r"\d+|[^\W\d]+|\W"] * 3 + [r".*\n|.+"]), text)
    numbers = [at for at, part in enumerate(parts) if part.isdigit()]
    for _ in range(dice.choice([1, 1, 2, 4])):
        if numbers and dice.random() < 0.3:
            parts[dice.choice(numbers)] = dice.choice(NUMBERS)
            continue
        at, span = dice.randrange(len(parts)), dice.randint(1, 3)
        part, mark, other = parts[at], dice.choice(MARKS), dice.choice(parts)
        many = "".join(parts[at : at + span])[:200] * dice.choice([2, 40, 1200])
        parts[at] = dice.choice(["", mark, mark + part, other, other + part, many])
    return "".join(parts)


def mutate_json_lines(text, dice):
    """Every line is still JSON, but a few values anywhere are missing or of another kind."""
    records = list(map(json.loads, text.splitlines()))
    for _ in range(dice.choice([1, 1, 2, 4])):
        holder, key = dice.choice(list(_places(records)))
        if dice.random() < 0.15 and holder is not records:
            del holder[key]
        else:
            holder[key] = json.loads(json.dumps(dice.choice(VALUES)))
    return "".join(json.dumps(record) + "\n" for record in records)


def _places(value):
    for key in range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ():
        yield value, key
        yield from _places(value[key])


def mutate_bytes(data, spans, dice):
    """A few bytes or aligned fields in one of the (offset, size) spans; or the data is cut short."""
    if dice.random() < 0.03:
        return data[: dice.randrange(len(data))]
    [(start, size)] = dice.choices(spans, [size**0.5 for _, size in spans])
    data = bytearray(data)
    for _ in range(dice.choice([1, 1, 2, 8])):
        width = dice.choice([1, 1, 1, 2, 4, 8])
        place, top = start + dice.randrange(size) // width * width, 1 << 8 * width
        old = int.from_bytes(data[place : place + width], "little")
        new = dice.choice([0, top // 2 - 1, top // 2, -1, old + 1, old - 1, old * 2, dice.randrange(top)])
        data[place : place + width] = (new % top).to_bytes(width, "little")
    return bytes(data)


class Hang(BaseException):
    pass


@contextmanager
def _bounded():
    def give_up(*_):
        raise Hang

    limits = resource.getrlimit(resource.RLIMIT_AS)
    size = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    handler = signal.signal(signal.SIGVTALRM, give_up)
    resource.setrlimit(resource.RLIMIT_AS, (size + _HUGE, limits[1]))
    signal.setitimer(signal.ITIMER_VIRTUAL, _HANG)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        resource.setrlimit(resource.RLIMIT_AS, limits)
        signal.signal(signal.SIGVTALRM, handler)


def check_survives(read, inputs):
    """`read` gives a result or our own error for each input, and both happen. Each other end is listed."""
    outcomes, faults = Counter(), {}
    for number, given in enumerate(inputs):
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            warnings.simplefilter("ignore", ResourceWarning)
            warnings.simplefilter("ignore", UnderglassWarning)
            try:
                with _bounded():
                    read(given)
                outcomes["read"] += 1
            except UnderglassError:
                outcomes["refused"] += 1
            except (Exception, Hang) as error:
                frames = traceback.extract_tb(error.__traceback__)
                ours = [it for it in frames if "/underglass/" in it.filename] or frames
                trail = " < ".join(f"{Path(it.filename).name}:{it.lineno}" for it in ours[:-5:-1])
                place = type(error), ours[-1].filename, ours[-1].lineno
                faults.setdefault(place, f"input {number}: {ascii(error)[:120]} at {trail}")
    assert not faults, "\n".join(faults.values())
    assert outcomes["read"]
    assert outcomes["refused"]
