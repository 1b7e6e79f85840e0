import subprocess

import pytest

import underglass as ug


@pytest.fixture
def run_rewritten(tmp_path):
    """run_rewritten(binary, *arguments) writes and runs it, and gives its output and its saved state."""

    def run(binary, *arguments, status=0):
        copy, state = tmp_path / "copy", tmp_path / "state"
        binary.write(copy, state=state)
        done = subprocess.run([copy, *arguments], capture_output=True, text=True, timeout=60)
        assert (done.returncode, done.stderr) == (status, "")
        return done.stdout, ug.read_state(state)

    return run


@pytest.fixture
def count_at(run_rewritten):
    """count_at(binary, points) runs it, and gives its output and how often it passed each point."""

    def run(binary, points, *arguments):
        hits = ug.Array(len(points))

        @ug.snippet
        def hit(call):
            hits[call.tag] += 1

        patch = binary.insert(hit, points)
        output, state = run_rewritten(binary, *arguments)
        patch.remove()
        return output, list(state["hits"])

    return run
