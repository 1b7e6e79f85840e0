"""`underglass completion`: a script that completes commands, and takes each one's options from its help."""

import argparse

from underglass.cli.commands import COMMANDS

_OPTIONS = "--help 2> /dev/null | grep -oE -e '--[A-Za-z][A-Za-z0-9-]*=?' | sort -u"
_BASH = f"""\
_underglass() {{
    local word=${{COMP_WORDS[COMP_CWORD]}} command=("${{COMP_WORDS[0]}}")
    [[ ${{command[0]}} == *underglass ]] && command+=("${{COMP_WORDS[1]}}")
    COMPREPLY=()
    if [[ ${{#command[@]}} == 2 && $COMP_CWORD == 1 ]]; then
        COMPREPLY=($(compgen -W '{" ".join(COMMANDS)}' -- "$word"))
    elif [[ $word == -* ]]; then
        COMPREPLY=($(compgen -W "$("${{command[@]}}" {_OPTIONS})" -- "$word"))
        [[ ${{COMPREPLY[*]}} == *= ]] && compopt -o nospace 2> /dev/null
    fi
    return 0
}}
complete -o default -o bashdefault -F _underglass underglass underglass-valgrind underglass-ltrace"""
_ZSH = f"""\
(( $+functions[compdef] )) || {{ autoload -U compinit && compinit }}
_underglass() {{
    local command=($words[1])
    [[ $command == *underglass ]] && command+=("$words[2]")
    if (( $#command == 2 && CURRENT == 2 )); then
        compadd {" ".join(COMMANDS)}
    elif [[ $PREFIX == -* ]] && ! compset -P '*='; then
        local known=($($command {_OPTIONS}))
        compadd -S '' -- ${{(M)known:#*=}}
        compadd -- ${{known:#*=}}
    else
        _files
    fi
}}
compdef _underglass underglass underglass-valgrind underglass-ltrace"""
_FISH = [
    *(
        f'complete -c underglass -f -n __fish_use_subcommand -a {name} -d "{question}"'
        for name, (question, _) in COMMANDS.items()
    ),
    "complete -c underglass -n \"not __fish_use_subcommand; and string match -q -- '-*' (commandline -ct)\" "
    f'-a "(underglass (commandline -opc)[2] {_OPTIONS})"',
]
SCRIPTS = {"bash": _BASH, "zsh": _ZSH, "fish": "\n".join(_FISH)}


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="underglass completion",
        description='Print a script for a start-up file, as in `eval "$(underglass completion bash)"`.',
    )
    parser.add_argument("shell", choices=SCRIPTS)
    print(SCRIPTS[parser.parse_args(arguments).shell])
    return 0
