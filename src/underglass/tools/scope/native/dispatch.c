/* Hands each message to its process, and deals with the common ones itself. */
#include "native.h"

#include "runtime_layouts.h"

#include "interposition_layouts.h"

/* The process of the latest message. */
struct process {
    uint32_t pid;
    PyObject *object, *descriptors, *source;
};

static Descriptor *find(PyObject *descriptors, PyObject *number)
{
    PyObject *found = PyDict_GetItemWithError(descriptors, number);
    return found && PyObject_TypeCheck(found, &ug_descriptor_type) ? (Descriptor *)found : NULL;
}

static bool release(PyObject *descriptors, PyObject *number, long long time)
{
    Descriptor *descriptor = find(descriptors, number);
    return !descriptor ||
           ((--descriptor->users || ug_close(descriptor, time)) && !PyDict_DelItem(descriptors, number));
}

PyObject *ug_release(PyObject *Py_UNUSED(module), PyObject *parameters)
{
    PyObject *descriptors, *number;
    long long time;
    return none_if(PyArg_ParseTuple(parameters, "O!OL", &PyDict_Type, &descriptors, &number, &time) &&
                   release(descriptors, number, time));
}

typedef bool handler(const struct process *, const struct ug_entry *, PyObject *number, const char *data);

static bool transferred(const struct process *process, const struct ug_entry *entry, PyObject *number,
                        const char *data)
{
    Descriptor *descriptor = find(process->descriptors, number);
    if (!descriptor)
        return true;
    bool is_read = entry->kind == UG_SCOPE_READ;
    ++*(is_read ? &descriptor->reads : &descriptor->writes);
    *(is_read ? &descriptor->bytes_read : &descriptor->bytes_written) += entry->second;
    descriptor->has_ended |= is_read && !entry->second;
    return !descriptor->tap || !PyObject_TypeCheck(descriptor->tap, &ug_tap_type) ||
           ug_feed((Tap *)descriptor->tap, entry->time, is_read, entry->size ? entry->size : entry->second,
                   entry->size ? data : NULL);
}

static bool closed(const struct process *process, const struct ug_entry *entry, PyObject *number,
                   const char *Py_UNUSED(data))
{
    return release(process->descriptors, number, entry->time);
}

static bool opened(const struct process *process, const struct ug_entry *entry, PyObject *number,
                   const char *data)
{
    const size_t skipped = sizeof(struct ug_file_facts);
    bool was_open = entry->kind == UG_SCOPE_FOUND_FILE;
    if (entry->size < skipped || (was_open && find(process->descriptors, number)))
        return true;
    PyObject *path = PyBytes_FromStringAndSize(data + skipped, entry->size - skipped), *file = NULL;
    if (path && !was_open && entry->second >= 0)
        Py_SETREF(path, PyObject_CallMethod(process->object, "path", "LO", entry->second, path));
    if (path && release(process->descriptors, number, entry->time))
        file =
            ug_open_file((Emitter *)process->source, entry->time, data, path, was_open ? "inherit" : "open");
    bool is_done = file && !PyDict_SetItem(process->descriptors, number, file);
    Py_XDECREF(path);
    Py_XDECREF(file);
    return is_done;
}

static handler *const own_handlers[] = {
    [UG_SCOPE_READ] = transferred, [UG_SCOPE_WROTE] = transferred, [UG_SCOPE_CLOSED] = closed,
    [UG_SCOPE_OPENED] = opened,    [UG_SCOPE_FOUND_FILE] = opened,
};

static bool hand_over(const struct process *process, PyObject *handlers, const struct ug_entry *entry,
                      const char *data)
{
    handler *own = entry->kind < Py_ARRAY_LENGTH(own_handlers) ? own_handlers[entry->kind] : NULL;
    PyObject *key = PyLong_FromLongLong(own ? entry->first : entry->kind);
    PyObject *function = key && !own ? PyDict_GetItem(handlers, key) : NULL;
    bool is_done =
        key && (own ? own(process, entry, key, data)
                    : !function || drop(PyObject_CallFunction(function, "OLILLy#", process->object,
                                                              entry->time, entry->tid, entry->first,
                                                              entry->second, data, (Py_ssize_t)entry->size)));
    Py_XDECREF(key);
    return is_done;
}

static void forget(struct process *process)
{
    Py_XDECREF(process->descriptors);
    Py_XDECREF(process->source);
    *process = (struct process){0};
}

/* Leaves `object` NULL for a process that is not known. */
static bool turn_to(struct process *process, PyObject *processes, uint32_t pid)
{
    forget(process);
    PyObject *key = PyLong_FromLong(process->pid = pid);
    process->object = key ? PyDict_GetItem(processes, key) : NULL;
    if (!drop(key) || !process->object)
        return key;
    return (process->descriptors = PyObject_GetAttr(process->object, ug_names.descriptors)) &&
           (process->source = PyObject_GetAttr(process->object, ug_names.source));
}

PyObject *ug_dispatch(PyObject *Py_UNUSED(module), PyObject *parameters)
{
    PyObject *entries, *all_data, *processes, *handlers, *otherwise;
    if (!PyArg_ParseTuple(parameters, "YYO!O!O", &entries, &all_data, &PyDict_Type, &processes, &PyDict_Type,
                          &handlers, &otherwise))
        return NULL;
    const struct ug_entry *entry = (const void *)PyByteArray_AS_STRING(entries);
    const struct ug_entry *end = entry + PyByteArray_GET_SIZE(entries) / sizeof *entry;
    struct process process = {0};
    bool is_done = true;
    for (; is_done && entry < end; entry++) {
        const char *data = PyByteArray_AS_STRING(all_data) + entry->start;
        if (entry->kind < UG_MESSAGE_FIRST_FREE) {
            forget(&process);
            is_done = drop(PyObject_CallFunction(otherwise, "LIILLy#", entry->time, entry->kind, entry->pid,
                                                 entry->first, entry->second, data, (Py_ssize_t)entry->size));
        } else {
            is_done = (entry->pid == process.pid || turn_to(&process, processes, entry->pid)) &&
                      (!process.object || hand_over(&process, handlers, entry, data));
        }
    }
    forget(&process);
    return none_if(is_done);
}
