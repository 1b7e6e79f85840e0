"""The commands, by the question that each answers. Each is a module with `main(arguments) -> int`."""

# The question, and an example.
COMMANDS = {
    "trace": ("Which calls does it make?", "trace -e 'malloc+free' ls"),
    "scope": ("Which files, peers and HTTP requests?", "scope -- sha256sum /etc/passwd"),
    "memcheck": ("Any memory errors, or leaks?", "memcheck --leak-check=full ls"),
    "leaks": ("Any leaks, in a service too busy for memcheck?", "leaks -- ls"),
    "helgrind": ("Any data races?", "helgrind sort --parallel=2 /etc/passwd"),
    "massif": ("Where does the memory go?", "massif ls"),
    "callgrind": ("Where do the instructions go?", "callgrind ls"),
    "cachegrind": ("Where are the cache misses?", "cachegrind ls"),
    "report": ("What do these files show, in words or as a page?", "report callgrind.out.* -o page.html"),
    "symbolize": ("Which function and line is at this address?", "symbolize -f -i -e /bin/ls 0x5000"),
    "inspect": ("What does this file or process define and import?", "inspect /bin/ls"),
    "break": ("Can it stop when a condition holds?", "break malloc --if 'call.args[0] > 4096' -n 1 -- ls"),
    "probe": ("Can my Python snippets run in it?", "probe script.py -- ls"),
    "rewrite": ("Can they be built into a copy of it?", "rewrite script.py /bin/ls -o patched"),
    "run": ("Can my own tool see every instruction?", "run --tool tool.py -- ls"),
    "valgrind": ("Can I keep Valgrind's options?", "valgrind --tool=memcheck --error-exitcode=1 ls"),
    "shims": ("And the names valgrind, ltrace and addr2line?", "shims bin"),
    "completion": ("Can my shell complete all this?", "completion bash"),
    "cache": ("What is kept to make later runs faster?", "cache info"),
    "doctor": ("Is this machine set up for it?", "doctor"),
}

# The commands that a link of another name runs.
SHIMS = {"valgrind": "valgrind", "ltrace": "trace", "addr2line": "symbolize"}


def version() -> str:
    from importlib import metadata

    return metadata.version("underglass")
