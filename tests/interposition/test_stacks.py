"""What the bundled tools have beyond the public API: messages of their own, with stacks."""

from pathlib import Path

import pytest

from underglass.analysis.calls.stacks import Stacks
from underglass.analysis.interposition import compiling
from underglass.analysis.interposition.interposer import Command, Interposer
from underglass.analysis.interposition.layouts import MESSAGE_FIRST_FREE

PACKAGE = Path(compiling.__file__).parents[2]
HOOKS = f"""
#include "{PACKAGE}/analysis/interposition/stacks.c"

UG_HOOK(void *, malloc, size_t size)
{{
    void *block = UG_ORIGINAL(size);
    struct ug_thread *thread = size == 1234 ? ug_enter() : NULL;
    if (thread) {{
        uint64_t words[4];
        size_t count = ug_stack(thread, &ug_this.call, words, 3);
        ug_send(thread, UG_MESSAGE_FIRST_FREE, (int64_t)block, thread->setting, words, 8 * count);
        ug_leave(thread);
    }}
    return block;
}}"""


@pytest.mark.parametrize("via", ["preload", "got", "patch"])
def test_stacks_reach_through_a_library_that_is_opened_later(compile_c, tmp_path, monkeypatch, via):
    flags = "-O1 -fomit-frame-pointer -fno-inline -fno-builtin"
    compile_c("#include <stdlib.h>\nint late(void) { return !malloc(1234); }", flags, "liblate.so")
    program = compile_c(
        """#include <dlfcn.h>
        #include <stdlib.h>
        int early(void) { return !malloc(1234); }
        int outer(int (*inner)(void)) { return inner() + 1; }
        int main(void) { outer(early); return outer(dlsym(dlopen("liblate.so", RTLD_NOW), "late")) - 1; }""",
        flags,
    )
    (tmp_path / "hooks.c").write_text(HOOKS)
    monkeypatch.setenv("CPATH", str(PACKAGE / "symbols" / "unwind"))
    stacks = Stacks(3, as_json=False, demangle=False)
    hooks = compiling.compile_hooks(str(tmp_path / "hooks.c"), via, tmp_path)
    interposer = Interposer(Command([str(program)]), hooks._replace(stacks=stacks, setting=42), via)
    found = []
    for batch in interposer.batches():
        for _, kind, _, _, _, setting, data in batch:
            if kind == MESSAGE_FIRST_FREE:
                layout, *frames = memoryview(data).cast("Q")
                found.append([setting, *(stacks.describe(layout, each).split()[1] for each in frames)])
    assert found == [[42, b"early", b"outer", b"main"], [42, b"late", b"outer", b"main"]]
    assert interposer.mechanism.status == 0
