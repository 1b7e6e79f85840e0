/* The system calls that a tracer needs and Python's own library does not offer. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <fcntl.h>
#include <linux/futex.h>
#include <linux/memfd.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/mman.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define WAKE_SIGNAL (SIGRTMAX - 2)

static PyObject *none_or_error(long result)
{
    return result < 0 ? PyErr_SetFromErrno(PyExc_OSError) : Py_NewRef(Py_None);
}

static PyObject *call_ptrace(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    long request, tid, address;
    PyObject *data;
    Py_buffer view;
    if (!PyArg_ParseTuple(arguments, "lllO", &request, &tid, &address, &data))
        return NULL;
    if (PyLong_Check(data))
        return none_or_error(syscall(SYS_ptrace, request, tid, address, PyLong_AsLong(data)));
    if (PyObject_GetBuffer(data, &view, PyBUF_SIMPLE) < 0)
        return NULL;
    PyObject *result = none_or_error(syscall(SYS_ptrace, request, tid, address, view.buf));
    PyBuffer_Release(&view);
    return result;
}

static PyObject *call_tgkill(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    int pid, tid, number;
    if (!PyArg_ParseTuple(arguments, "iii", &pid, &tid, &number))
        return NULL;
    return none_or_error(syscall(SYS_tgkill, pid, tid, number));
}

/* The next event among this thread's own children and tracees. Unlike os.waitpid, a signal ends it. */
static PyObject *call_wait(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments))
{
    int status;
    PyThreadState *state = PyEval_SaveThread();
    pid_t tid = waitpid(-1, &status, __WALL | __WNOTHREAD);
    PyEval_RestoreThread(state);
    if (tid < 0)
        return none_or_error(errno == EINTR ? 0 : -1);
    return Py_BuildValue("ii", tid, status);
}

static void do_nothing(int number)
{
    (void)number;
}

/* Lets WAKE_SIGNAL end a wait. The signal module can set a handler only from the main thread. */
static PyObject *allow_waking(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments))
{
    return none_or_error(sigaction(WAKE_SIGNAL, &(struct sigaction){.sa_handler = do_nothing}, NULL));
}

/* The strings still belong to the tuple. */
static char **string_vector(PyObject *tuple)
{
    char **vector = PyMem_Calloc(PyTuple_GET_SIZE(tuple) + 1, sizeof *vector);
    if (!vector)
        return (char **)PyErr_NoMemory();
    for (Py_ssize_t index = 0; index < PyTuple_GET_SIZE(tuple); index++) {
        if (PyBytes_AsStringAndSize(PyTuple_GET_ITEM(tuple, index), &vector[index], NULL) < 0) {
            PyMem_Free(vector);
            return NULL;
        }
    }
    return vector;
}

static int place_streams(int streams[3])
{
    for (int number = 0; number < 3; number++)
        if (streams[number] != number && (streams[number] = fcntl(streams[number], F_DUPFD_CLOEXEC, 3)) < 0)
            return -1;
    for (int number = 0; number < 3; number++)
        if (streams[number] != number && dup2(streams[number], number) < 0)
            return -1;
    return 0;
}

/* Forks a child that runs execve once a byte arrives on `start`, so that it can be seized first.
 * If that fails, the child writes errno to `failure`. It never outlives this thread while it waits. */
static PyObject *spawn(PyObject *Py_UNUSED(module), PyObject *parameters)
{
    const char *path;
    PyObject *arguments, *environment, *directory;
    int streams[3], start, failure;
    unsigned long long mask;
    if (!PyArg_ParseTuple(parameters, "yO!O!O(iii)Kii", &path, &PyTuple_Type, &arguments, &PyTuple_Type,
                          &environment, &directory, &streams[0], &streams[1], &streams[2], &mask, &start,
                          &failure))
        return NULL;
    char **argv = string_vector(arguments), **envp = argv ? string_vector(environment) : NULL;
    pid_t parent = getpid(), pid = envp ? fork() : -1;
    if (pid == 0) {
        char go;
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (getppid() != parent || read(start, &go, 1) != 1) /* it may have died before the prctl */
            _exit(127);
        prctl(PR_SET_PDEATHSIG, 0);
        /* Python ignores these two, and an ignored signal stays ignored across execve. */
        signal(SIGPIPE, SIG_DFL);
        signal(SIGXFSZ, SIG_DFL);
        syscall(SYS_rt_sigprocmask, SIG_SETMASK, &mask, NULL, sizeof mask);
        if (place_streams(streams) == 0 && (directory == Py_None || chdir(PyBytes_AS_STRING(directory)) == 0))
            execve(path, argv, envp);
        _exit(write(failure, &errno, sizeof errno) < 0 ? 126 : 127);
    }
    PyObject *result = pid > 0 ? PyLong_FromLong(pid) : envp ? none_or_error(-1) : NULL;
    PyMem_Free(argv);
    PyMem_Free(envp);
    return result;
}

/* Unlike mmap.mmap, this keeps no descriptor open, and a target may have thousands of threads. */
typedef struct {
    PyObject base;
    void *address;
    Py_ssize_t size;
} SharedMemory;

static int share_buffer(PyObject *self, Py_buffer *view, int flags)
{
    SharedMemory *memory = (SharedMemory *)self;
    return PyBuffer_FillInfo(view, self, memory->address, memory->size, 0, flags);
}

static void unmap(PyObject *self)
{
    munmap(((SharedMemory *)self)->address, ((SharedMemory *)self)->size);
    Py_TYPE(self)->tp_free(self);
}

static PyTypeObject shared_memory_type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "underglass.linux._native.SharedMemory",
    .tp_basicsize = sizeof(SharedMemory),
    .tp_dealloc = unmap,
    .tp_as_buffer = &(PyBufferProcs){.bf_getbuffer = share_buffer},
};

static PyObject *map_shared(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    int descriptor;
    Py_ssize_t offset, size;
    if (!PyArg_ParseTuple(arguments, "inn", &descriptor, &offset, &size))
        return NULL;
    void *address = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, offset);
    if (address == MAP_FAILED)
        return none_or_error(-1);
    SharedMemory *memory = PyObject_New(SharedMemory, &shared_memory_type);
    if (!memory) {
        munmap(address, size);
        return NULL;
    }
    memory->address = address;
    memory->size = size;
    PyObject *view = PyMemoryView_FromObject(&memory->base);
    Py_DECREF(memory);
    return view;
}

static PyObject *wake_futex(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    Py_buffer view;
    Py_ssize_t offset;
    if (!PyArg_ParseTuple(arguments, "w*n", &view, &offset))
        return NULL;
    PyObject *result = none_or_error(syscall(SYS_futex, (char *)view.buf + offset, FUTEX_WAKE, INT_MAX));
    PyBuffer_Release(&view);
    return result;
}

/* Gives False if the time ran out. */
static PyObject *wait_futex(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    Py_buffer view;
    Py_ssize_t offset;
    int value, milliseconds;
    if (!PyArg_ParseTuple(arguments, "w*nii", &view, &offset, &value, &milliseconds))
        return NULL;
    struct timespec limit = {milliseconds / 1000, milliseconds % 1000 * 1000000L};
    PyThreadState *state = PyEval_SaveThread();
    bool is_late =
        syscall(SYS_futex, (char *)view.buf + offset, FUTEX_WAIT, value, &limit) && errno == ETIMEDOUT;
    PyEval_RestoreThread(state);
    PyBuffer_Release(&view);
    return PyBool_FromLong(!is_late);
}

/* Has the kernel mark a word when this thread ends, or with offset -1 no word (set_robust_list(2)).
 * The thread can then use no robust mutex of libc's. */
static PyObject *hold_futex(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    Py_buffer view;
    Py_ssize_t offset;
    if (!PyArg_ParseTuple(arguments, "w*n", &view, &offset))
        return NULL;
    static __thread struct robust_list_head head;
    static __thread struct robust_list entry;
    char *word = (char *)view.buf + offset;
    PyBuffer_Release(&view);
    entry.next = &head.list;
    head = (struct robust_list_head){{offset < 0 ? &head.list : &entry}, word - (char *)&entry, NULL};
    if (offset >= 0)
        *(uint32_t *)word = syscall(SYS_gettid);
    return none_or_error(syscall(SYS_set_robust_list, &head, sizeof head));
}

/* Without Yama the call fails, and is not needed. */
static PyObject *allow_tracer(PyObject *Py_UNUSED(module), PyObject *pid)
{
    prctl(PR_SET_PTRACER, PyLong_AsLong(pid));
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

/* os.memfd_create is missing from a Python that was built for an old C library, as conda's is. */
static PyObject *memory_file(PyObject *Py_UNUSED(module), PyObject *name)
{
    const char *text = PyBytes_AsString(name);
    if (!text)
        return NULL;
    long descriptor = syscall(SYS_memfd_create, text, MFD_CLOEXEC);
    return descriptor < 0 ? PyErr_SetFromErrno(PyExc_OSError) : PyLong_FromLong(descriptor);
}

static PyObject *set_personality(PyObject *Py_UNUSED(module), PyObject *persona)
{
    unsigned long wanted = PyLong_AsUnsignedLong(persona);
    if (PyErr_Occurred())
        return NULL;
    int old = personality(wanted);
    return old < 0 ? none_or_error(-1) : PyLong_FromLong(old);
}

static PyObject *discard(PyObject *Py_UNUSED(module), PyObject *memory)
{
    Py_buffer view;
    if (PyObject_GetBuffer(memory, &view, PyBUF_WRITABLE) < 0)
        return NULL;
    PyObject *result = none_or_error(madvise(view.buf, view.len, MADV_REMOVE));
    PyBuffer_Release(&view);
    return result;
}

static PyObject *ticks(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    return PyLong_FromUnsignedLongLong(__builtin_ia32_rdtsc());
}

static PyMethodDef methods[] = {
    {"ptrace", call_ptrace, METH_VARARGS, NULL},
    {"tgkill", call_tgkill, METH_VARARGS, NULL},
    {"wait", call_wait, METH_NOARGS, NULL},
    {"allow_waking", allow_waking, METH_NOARGS, NULL},
    {"spawn", spawn, METH_VARARGS, NULL},
    {"map_shared", map_shared, METH_VARARGS, NULL},
    {"wake_futex", wake_futex, METH_VARARGS, NULL},
    {"wait_futex", wait_futex, METH_VARARGS, NULL},
    {"hold_futex", hold_futex, METH_VARARGS, NULL},
    {"allow_tracer", allow_tracer, METH_O, NULL},
    {"memory_file", memory_file, METH_O, NULL},
    {"personality", set_personality, METH_O, NULL},
    {"discard", discard, METH_O, NULL},
    {"ticks", ticks, METH_NOARGS, NULL},
    {0},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_native", .m_methods = methods};

PyMODINIT_FUNC PyInit__native(void)
{
    PyObject *module = PyType_Ready(&shared_memory_type) < 0 ? NULL : PyModule_Create(&definition);
    if (module && PyModule_AddIntConstant(module, "WAKE_SIGNAL", WAKE_SIGNAL) < 0)
        Py_CLEAR(module);
    return module;
}
