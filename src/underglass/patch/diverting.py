"""The hook that sends the calls of one function to another."""

from underglass.patch.patched import PatchedTarget
from underglass.patch.routines import Routine
from underglass.symbols.module import Module
from underglass.x86.codegen import keeping
from underglass.x86.trampoline import Hook


def diverting_hook(
    target: PatchedTarget,
    module: Module,
    function: int,
    replacement: int,
    result: int = 0,
    has_stack_arguments: bool = True,
) -> Hook:
    """It keeps the registers that callers may expect to survive, but for the set `result`."""
    routines = target.library.routines(module.file)

    def routine_at(address: int) -> Routine | None:
        return routines.at(address) if routines.is_code(address) else None

    if not (kept := keeping.left_alone(function - module.bias, routine_at) & ~result):
        return Hook(replacement, diverts=True)
    code = keeping.keeping_call(replacement, kept, has_stack_arguments)
    hook = Hook(target.reserve_code(len(code), module), diverts=True)
    target.write_code(hook.code, code)
    return hook
