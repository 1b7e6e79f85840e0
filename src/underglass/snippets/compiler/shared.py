"""What snippets can do with the objects of state.py."""

from collections.abc import Callable
from typing import Any

from underglass.ir.code import Operand
from underglass.ir.operations import WORD
from underglass.snippets import layouts, state
from underglass.snippets.compiler import arithmetic
from underglass.snippets.compiler.arithmetic import Merge, Number, NumberType, integer
from underglass.snippets.compiler.context import Context, Refusal, StateSymbol
from underglass.snippets.compiler.values import (
    Computed,
    Function,
    Known,
    Place,
    Text,
    Value,
    check_index,
    combine,
)
from underglass.snippets.types import DOUBLE, SIGNED


class Word(Place):
    """Eight bytes of state. Every change is one atomic step."""

    what = "a number"

    def __init__(self, context: Context, address: Callable[[], Operand], type: NumberType) -> None:
        super().__init__(context)
        self._address = address  # asked for late, to hold a register briefly
        self._type: NumberType = type

    def number(self) -> Number:
        bits = self.context.value("load", self._address(), 0, detail=WORD)
        return arithmetic.decode(self.context, bits, self._type)

    def store(self, value: Value) -> None:
        bits = arithmetic.encode(self.context, value.number(), self._type)
        self.context.do("store", self._address(), 0, bits, detail=WORD)

    def update(self, symbol: str, operand: Number) -> None:
        context, address = self.context, self._address()
        if self._type == SIGNED and symbol in ("+", "-"):
            context.do("atomic_add", address, 0, _amount(context, symbol, operand))
            return
        again = context.label()
        context.place(again)
        old = context.value("load", address, 0, detail=WORD)
        new = combine(context, symbol, arithmetic.decode(context, old, self._type), operand)
        found = context.value("compare_swap", address, 0, old, arithmetic.encode(context, new, self._type))
        context.branch(found, "ne", old, again)


def _amount(context: Context, symbol: str, number: Number) -> Operand:
    amount = integer(number, "the amount")
    return amount if symbol == "+" else context.value("sub", 0, amount)


class Shared(Value):
    usage = ""

    def __init__(self, context: Context, object: Any) -> None:
        super().__init__(context)
        self._state = object
        self._type = DOUBLE if object._format == "d" else SIGNED
        self.what = f"a ug.{type(object).__name__}"

    def _start(self) -> Operand:
        return self.context.symbol(StateSymbol(self._state))

    def _misuse(self) -> Refusal:
        return Refusal(f"{self.what} cannot be used like this: write {self.usage.format(self._state.name)}")

    def number(self) -> Number:
        raise self._misuse()

    def attribute(self, name: str) -> Value:
        raise self._misuse()

    def item(self, index: Value) -> Value:
        raise self._misuse()


class TallyValue(Shared):
    def _count(self, *amounts: tuple[Operand, int, Operand]) -> None:
        """Add to words, each given by two offsets. Only a thread that has no lane takes a lock."""
        context = self.context
        unlocked, done = context.label(), context.label()

        def add(operation: str, lane: Operand = 0) -> None:
            start = context.value("add", self._start(), lane)
            for offset, *rest in amounts:
                context.do(operation, context.value("add", start, offset), *rest)

        if context.has_lanes:
            lane = context.copy(0)
            context.branch(self._load(context.symbol("ug_snippet_alone")), "ne", 0, unlocked)
            context.assign(lane, self._own_lane())
            context.branch(context.value("sub", lane, 1), "ult", layouts.LANES - 1, unlocked)
            add("atomic_add")
            context.jump(done)
            context.place(unlocked)
            add("solo_add", context.value("mul", lane, self._state._stride))
            context.place(done)
        else:
            add("atomic_add")

    def _load(self, address: Operand) -> Operand:
        return self.context.value("load", address, 0, detail=WORD)

    def _own_lane(self) -> Operand:
        """Out of range if the thread has none."""
        value = self.context.value
        pointer = value("thread_pointer")
        hashed = value("shr", value("mul", pointer, layouts.LANE_MULTIPLIER), layouts.LANE_SHIFT - 3)
        offset = value("and", hashed, (8 << layouts.LANE_TABLE_BITS) - 8)
        return value(
            "add", self._load(value("add", offset, self.context.symbol("ug_snippet_lanes"))), pointer
        )

    def _sum(self) -> Operand:
        """Of the first word."""
        context = self.context
        if not context.has_lanes:
            return self._load(self._start())
        last = self._load(context.symbol("ug_snippet_last_lane"))
        total, offset = context.copy(0), context.copy(context.value("mul", last, self._state._stride))
        context.place(again := context.label())
        word = self._load(context.value("add", self._start(), offset))
        context.assign(total, context.value("add", total, word))
        context.assign(offset, context.value("sub", offset, self._state._stride))
        context.branch(offset, "ge", 0, again)
        return total


class CounterValue(TallyValue):
    usage = "{0}.add(1), or read {0}.value"

    def attribute(self, name: str) -> Value:
        if name == "add":
            return Function(self.context, name, self._add)
        if name == "value":
            value = Computed(self.context, Number(self._sum()))
            value.what = "the value of a ug.Counter, unlike that of a ug.Variable,"
            return value
        raise self._misuse()

    def _add(self, amount: Value | None = None) -> None:
        self._count((0, 0, integer(amount.number(), "the amount") if amount else 1))


class VariableValue(Shared):
    usage = "{0}.value"

    def attribute(self, name: str) -> Value:
        if name != "value":
            raise self._misuse()
        return Word(self.context, self._start, self._type)


class ArrayValue(Shared):
    usage = "{0}[index] or len({0})"

    def length(self) -> Value:
        return Known(self.context, len(self._state))

    def item(self, index: Value) -> Value:
        context, position = self.context, integer(index.number(), "an index")
        check_index(context, position, len(self._state))
        offset = context.value("shl", position, 3)
        return Word(context, lambda: context.value("add", self._start(), offset), self._type)


class HistogramValue(TallyValue):
    usage = "{0}.add(value)"

    def attribute(self, name: str) -> Value:
        if name != "add":
            raise self._misuse()
        return Function(self.context, name, self._add)

    def _add(self, value: Value) -> None:
        context, number = self.context, integer(value.number(), "a value in a histogram")
        offset = context.value("shl", context.value("bit_length", number), 3)
        self._count((offset, 0, 1), (0, 8 * state.Histogram._TOTAL, number))


class HashMapValue(Shared):
    usage = "{0}[key], key in {0}, {0}.get(key, default), {0}.pop(key, default) or len({0})"

    def operate(self, operation: int, key: Operand, operand: Operand = 0, *fails: int) -> Operand:
        """Gives the helper's status."""
        context = self.context
        word = context.value("buffer", detail=context.word)
        context.do("store", word, 0, operand, detail=WORD)
        return context.helper("table", self._start(), operation, key, word, fails=fails)

    def fetch(self, operation: int, key: Operand, default: Number | None) -> Number:
        context, missing = self.context, self.context.label()
        status = self.operate(operation, key, 0, *([] if default else [layouts.NO_KEY]))
        found = Number(context.value("load", context.value("buffer", detail=context.word), 0, detail=WORD))
        if default is None:
            return found
        merge = Merge(context)
        context.branch(status, "ne", 0, missing)
        merge.arrive(found)
        context.place(missing)
        merge.arrive(default)
        return merge.join()

    def length(self) -> Value:
        count = self.context.value("load", self._start(), layouts.Table.offset("count"), detail=WORD)
        return Computed(self.context, Number(count))

    def contains(self, member: Value) -> Operand:
        return self.context.value("compare", self.operate(layouts.TABLE_GET, _key(member)), 0, detail="eq")

    def item(self, index: Value) -> Value:
        return Entry(self, _key(index))

    def attribute(self, name: str) -> Value:
        def get(key: Value, default: Value) -> Number:
            return self.fetch(layouts.TABLE_GET, _key(key), default.number())

        def pop(key: Value, default: Value | None = None) -> Number:
            return self.fetch(layouts.TABLE_POP, _key(key), default.number() if default else None)

        if name not in ("get", "pop"):
            raise self._misuse()
        return Function(self.context, name, get if name == "get" else pop)


def _key(value: Value) -> Operand:
    if isinstance(value, Text):
        raise Refusal("a key must be an integer: to count strings, emit them and count in Python")
    return integer(value.number(), "a key")


class Entry(Place):
    what = "a number"

    def __init__(self, table: HashMapValue, key: Operand) -> None:
        super().__init__(table.context)
        self._table = table
        self._key = key

    def number(self) -> Number:
        return self._table.fetch(layouts.TABLE_GET, self._key, None)

    def _change(self, operation: int, operand: Operand) -> None:
        self._table.operate(operation, self._key, operand, layouts.MAP_FULL, layouts.MAP_BUSY)

    def store(self, value: Value) -> None:
        self._change(layouts.TABLE_SET, integer(value.number(), "a value in a ug.HashMap"))

    def update(self, symbol: str, operand: Number) -> None:
        if symbol not in ("+", "-"):
            raise Refusal(
                "only += and -= are atomic on a ug.HashMap: use a ug.Array, or read into a local first"
            )
        self._change(layouts.TABLE_ADD, _amount(self.context, symbol, operand))

    def delete(self) -> None:
        self._table.fetch(layouts.TABLE_POP, self._key, None)


KINDS: dict[type, type[Shared]] = {
    state.Counter: CounterValue,
    state.Variable: VariableValue,
    state.Array: ArrayValue,
    state.Histogram: HistogramValue,
    state.HashMap: HashMapValue,
}
