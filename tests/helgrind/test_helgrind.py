"""What helgrind's reports say, its options and limits, and real programs under it."""

import random
import re
import signal
import subprocess
from pathlib import Path

import pytest

import underglass as ug
from underglass.tools.helgrind.sources import shows_atomic

PROGRAMS = Path(__file__).parent / "programs"
HEADERS = "#include <pthread.h>\n#include <stdlib.h>\n#include <unistd.h>\n"


@pytest.fixture
def helgrind(engine):
    return lambda *arguments, **options: engine(
        "--tool=helgrind", "--error-exitcode=9", *arguments, **options
    )


@pytest.fixture
def threaded(compile_c):
    return lambda source, flags="-g": compile_c(HEADERS + source, f"-pthread {flags}")


def test_a_race_has_both_stacks_with_their_locks_and_the_block(helgrind, compile_c):
    done = helgrind(compile_c((PROGRAMS / "wrong_lock_on_heap.c").read_text(), "-g -pthread"))
    assert done.returncode == 9
    first = done.stderr[done.stderr.index("Possible data race") :].split("alloc'd")[0]
    assert re.search(r"This conflicts with a previous (read|write) of size 8 by thread #[23]", first)
    assert len(set(re.findall(r"Locks held: 1, at address (\w+)", first))) == 2
    assert "deposit (program.c:13)" in first
    assert "withdraw (program.c:22)" in first
    assert re.search(r"Thread #2 was created\n.*pthread_create.*\n.*main", done.stderr)
    assert "0 bytes inside a block of size 8" in first


def test_the_earlier_access_has_its_callers_and_the_variable_is_named(cli, threaded):
    program = threaded("""
        int shared;
        void set(void) { shared = 1; }
        void from_worker(void) { set(); }
        void from_main(void) { set(); }
        void *work(void *unused) { from_worker(); return 0; }
        int main(void) { pthread_t t; pthread_create(&t, 0, work, 0); from_main(); pthread_join(t, 0); }""")
    report = cli("helgrind", program).stderr
    assert all(each in report for each in ("from_worker", "from_main", 'data symbol "shared"'))


def test_a_deadlock_is_reported_and_ends_the_program(helgrind, threaded):
    program = threaded("""
        pthread_mutex_t a, b;
        pthread_barrier_t both;
        void take(pthread_mutex_t *first, pthread_mutex_t *second)
        { pthread_mutex_lock(first); pthread_barrier_wait(&both); pthread_mutex_lock(second); }
        void *work(void *unused) { take(&b, &a); }
        int main(void) { pthread_t t; pthread_barrier_init(&both, 0, 2); pthread_create(&t, 0, work, 0);
                         take(&a, &b); }""")
    done = helgrind(program)
    assert done.returncode == -signal.SIGABRT
    waits = re.findall(r"Thread #(\d) waits for the lock at \w+, which thread #(\d) holds", done.stderr)
    assert set(waits) == {("1", "2"), ("2", "1")}


def test_moves_without_debug_information_are_taken_for_atomic_and_it_says_so(helgrind, compile_c):
    program = compile_c((PROGRAMS / "ok_release_acquire.c").read_text(), "-O2 -pthread")
    done = helgrind(program)
    assert done.returncode == 0
    assert "--assume-atomics=no" in done.stderr
    assert helgrind("--assume-atomics=no", program).returncode == 9


def test_an_update_without_debug_information_is_still_a_race(helgrind, compile_c):
    assert helgrind(compile_c((PROGRAMS / "unlocked_counter.c").read_text(), "-pthread")).returncode == 9


@pytest.mark.parametrize(("annotates", "status"), [(1, 0), (0, 9)])
def test_happens_before_requests_order_accesses(helgrind, threaded, annotates, status):
    source = """
        #include "client_request.h"
        int data;
        void *work(void *unused) { data = 1; REQUEST(0x48470121, &data); close(9); return 0; }
        int main(void) {
            pthread_t t;
            dup2(1, 9);
            pthread_create(&t, 0, work, 0);
            while (!access("/proc/self/fd/9", F_OK)) usleep(1000);
            if (ANNOTATES) REQUEST(0x48470122, &data);
            data = 2;
            pthread_join(t, 0);
        }"""
    program = threaded(source, f"-g -DANNOTATES={annotates} -I{PROGRAMS.parents[1]}")
    assert helgrind(program).returncode == status


@pytest.mark.slow
def test_many_threads_and_locks_come_and_go_and_a_race_is_still_found(helgrind, threaded):
    program = threaded("""
        pthread_mutex_t outer;
        int total, late;
        void *work(void *unused) {
            for (int i = 0; i < 100; i++) {
                pthread_mutex_t *lock = calloc(1, sizeof *lock);
                pthread_mutex_lock(&outer); pthread_mutex_lock(lock);
                total++;
                pthread_mutex_unlock(lock); pthread_mutex_unlock(&outer);
                free(lock);
            }
            return 0;
        }
        void *race(void *unused) { late = 1; return 0; }
        int main(void) {
            pthread_t t[2];
            for (int i = 0; i <= 5000; i++) {
                for (int j = 0; j < 2; j++) pthread_create(&t[j], 0, i < 5000 ? work : race, 0);
                for (int j = 0; j < 2; j++) pthread_join(t[j], 0);
            }
        }""")
    report = helgrind(program).stderr
    assert "from 1 contexts" in report
    assert 'data symbol "late"' in report


@pytest.mark.parametrize(
    ("compiler", "flags"), [("cc", "-static"), ("musl-gcc", ""), ("musl-gcc", "-static")]
)
def test_other_c_libraries_are_understood(helgrind, compile_c, compiler, flags):
    source = """
        pthread_mutex_t lock;
        int guarded, bare;
        void *work(void *unused) {
            bare++;
            usleep(50000);
            pthread_mutex_lock(&lock); pthread_mutex_lock(&lock);
            guarded++;
            pthread_mutex_unlock(&lock); pthread_mutex_unlock(&lock);
            return 0;
        }
        int main(void) {
            pthread_mutexattr_t kind;
            pthread_mutexattr_init(&kind);
            pthread_mutexattr_settype(&kind, PTHREAD_MUTEX_RECURSIVE);
            pthread_mutex_init(&lock, &kind);
            pthread_t t; pthread_create(&t, 0, work, 0); work(0); pthread_join(t, 0);
        }"""
    done = helgrind("-q", compile_c(HEADERS + source, f"-g -pthread {flags}", compiler=compiler))
    assert done.returncode == 9
    assert set(re.findall(r"Address \w+ is (.*)", done.stderr)) == {'0 bytes inside data symbol "bare"'}


def test_checking_goes_on_when_a_clock_is_worn_out(helgrind, threaded):
    program = threaded("""
        pthread_mutex_t lock;
        int early, late;
        void *work(void *unused) {
            early++;
            for (int i = 0; i < 2200000; i++) { pthread_mutex_lock(&lock); pthread_mutex_unlock(&lock); }
            early++;
            late++;
            return 0;
        }
        int main(void) { pthread_t t; pthread_create(&t, 0, work, 0); late++; pthread_join(t, 0);
                         early++; }""")
    assert set(re.findall(r'data symbol "(\w+)"', helgrind(program).stderr)) == {"late"}


@pytest.mark.parametrize(
    ("name", "status"),
    [
        ("write_under_read_lock", 9),
        ("unlocked_counter", 9),
        ("ok_barrier_phases", 0),
        ("ok_create_and_join", 0),
    ],
)
def test_eraser_knows_read_locks_barriers_and_joins(helgrind, compile_c, name, status):
    program = compile_c((PROGRAMS / f"{name}.c").read_text(), "-g -pthread")
    assert helgrind("--algorithm=eraser", program).returncode == status


@pytest.mark.slow
def test_with_too_many_threads_it_says_so_and_the_program_goes_on(helgrind, threaded):
    program = threaded("""
        void *work(void *unused) { pause(); }
        int main(void) { pthread_t t; for (int i = 0; i < 1030; i++) pthread_create(&t, 0, work, 0); }""")
    done = helgrind("-q", program)
    assert done.returncode == 0
    assert "nothing is checked from here on" in done.stderr


def test_past_a_limit_it_says_so(helgrind, threaded):
    program = threaded("""
        pthread_mutex_t locks[1100];
        int main(void) { for (int i = 0; i < 1100; i++) pthread_mutex_lock(&locks[i]); }""")
    assert "more than 1,024 locks" in helgrind("-q", program).stderr


@pytest.mark.parametrize("flags", [["-g", "-O"], ["-g"], ["-O"]], ids=" ".join)
def test_rust_locks_and_channels_are_understood(helgrind, need, tmp_path, flags):
    (tmp_path / "main.rs").write_text("""
        use std::sync::{mpsc, Arc, Mutex, RwLock};
        fn main() {
            let shared = Arc::new((Mutex::new(vec![0]), RwLock::new(0)));
            let (sender, receiver) = mpsc::channel();
            for id in 0..3 {
                let (shared, sender) = (shared.clone(), sender.clone());
                std::thread::spawn(move || for i in 0..50 {
                    shared.0.lock().unwrap().push(i);
                    *shared.1.write().unwrap() += 1;
                    sender.send(vec![id, *shared.1.read().unwrap()]).unwrap();
                });
            }
            drop(sender);
            assert_eq!(receiver.iter().filter(|it| it[1] > 0).count(), 150);
        }""")
    subprocess.run([need("rustc"), *flags, "main.rs"], cwd=tmp_path, check=True)
    done = helgrind("-q", tmp_path / "main")
    assert (done.returncode, done.stderr) == (0, "")


THREADED_PYTHON = """
import queue, threading
results = queue.Queue()
def work(): results.put(len({str(i): [i] for i in range(20000)}))
threads = [threading.Thread(target=work) for _ in range(3)]
for each in threads: each.start()
print(sum(results.get() for _ in threads))
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        ["xz", "-T2", "-0", "--block-size=200000", "-c", "text"],
        ["zstd", "-T2", "-1", "-B524288", "-c", "text"],
        ["sort", "--parallel=2", "text"],
        ["/usr/bin/python3", "-c", THREADED_PYTHON],
    ],
    ids=lambda command: Path(command[0]).name,
)
def test_real_programs_have_no_report(helgrind, need, tmp_path, command):
    need(command[0])
    dice = random.Random(1)
    (tmp_path / "text").write_text("".join(f"{dice.randrange(10**7)}\n" for _ in range(140_000)))
    done = helgrind("-q", *command, text=False)
    assert (done.returncode, done.stderr.decode()) == (0, "")
    assert done.stdout == subprocess.check_output(command, cwd=tmp_path)


@pytest.fixture
def kinds_in(threaded):
    """The kinds of errors when a new thread runs one piece of code while the main thread runs another."""

    def run(declarations, one, other):
        program = threaded(f"""
            #include <signal.h>
            #include <stdatomic.h>
            #include <stdio.h>
            #include <sys/stat.h>
            {declarations}
            void *work(void *unused) {{
                {one}
                return 0;
            }}
            int main(void) {{
                pthread_t t; pthread_create(&t, 0, work, 0);
                {other}
                pthread_join(t, 0);
            }}""")
        done = ug.run(program, tool=ug.Helgrind())
        return {each.kind for each in done.errors}

    return run


@pytest.mark.parametrize(
    ("declarations", "one", "other"),
    [
        ("struct stat status;", 'stat("/", &status);', 'stat("/", &status);'),
        ('char path[] = "/a";', "access(path, F_OK);", "path[1] = 'b';"),
        ("char text[9];", 'snprintf(text, 9, "%d", getpid());', "puts(text);"),
        ("atomic_int out; int plain;", "atomic_store(&out, plain);", "plain = 1;"),
        ("atomic_int in; int plain;", "plain = atomic_load(&in);", "plain = 1;"),
        ("int plain;", "plain = 1; // should be atomic_store", "plain = 2;"),
    ],
    ids=["call writes", "call reads", "formatting", "operand", "result", "comment"],
)
def test_races_in_calls_and_on_the_lines_of_atomics_are_found(kinds_in, declarations, one, other):
    assert kinds_in(declarations, one, other) == {"Race"}


BLOCKED = """int data; sigset_t set; void handle(int number) { data++; }
    __attribute__((constructor)) void block(void)
    { signal(SIGUSR1, handle); sigaddset(&set, SIGUSR1); sigprocmask(SIG_BLOCK, &set, 0); }"""
TRIES_STREAM = "while (ftrylockfile(stdout)); data++; funlockfile(stdout);"


@pytest.mark.parametrize(
    ("declarations", "one", "other"),
    [
        (BLOCKED, "int got; sigwait(&set, &got); data++;", "data = 1; pthread_kill(t, SIGUSR1);"),
        (BLOCKED, "sigsuspend(&(sigset_t){0});", "data = 1; pthread_kill(t, SIGUSR1);"),
        ("int data;", TRIES_STREAM, TRIES_STREAM),
    ],
    ids=["sigwait", "handler", "ftrylockfile"],
)
def test_signals_and_the_locks_of_streams_order_accesses(kinds_in, declarations, one, other):
    assert kinds_in(declarations, one, other) == set()


def test_a_thread_that_cannot_be_created_is_a_failed_call(kinds_in):
    huge = "pthread_attr_init(&huge); pthread_attr_setstacksize(&huge, 1ul << 50);"
    creates = f"{huge} pthread_create(&never, &huge, work, 0);"
    assert kinds_in("pthread_attr_t huge; pthread_t never;", "", creates) == {"PthAPIerror"}


def test_macros_for_atomics_are_found_in_headers(tmp_path):
    (tmp_path / "include").mkdir()
    (tmp_path / "include/order.h").write_text("#define PUT(x) \\\n __atomic_store_n(&x, 1, 3)\n")
    (tmp_path / "main.c").write_text("#include <order.h>\nPUT(flag);\ndata = 1;\n")
    path = str(tmp_path / "main.c")
    assert shows_atomic(path, 2, writes=True)
    assert not shows_atomic(path, 2, writes=False)
    assert not shows_atomic(path, 3, writes=True)


def test_errors_come_back_as_objects_and_options_apply(compile_c):
    program = compile_c((PROGRAMS / "hidden_by_lock_order.c").read_text(), "-g -pthread")
    error, *_ = ug.run(program, tool=ug.Helgrind(["--algorithm=eraser"])).errors
    assert isinstance(error, ug.Finding)
    assert error.kind == "Race"
    assert error.stack[0].function in ("early", "late")
    with pytest.raises(ug.InputError, match="helgrind has no option --leak-check"):
        ug.Helgrind(["--leak-check=full"])
