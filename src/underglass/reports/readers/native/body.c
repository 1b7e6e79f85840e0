/* The lines between a profile's headers: names, calls and costs (Callgrind Format Specification, 3.2). */
#include "entries.h"

#define LONGEST_NUMBER 21 /* 64 bits in decimal, and a sign */
#define MALFORMED "%R is neither a name, a call nor a line of costs"
#define NO_COST "a call has no line of costs"

struct span {
    const char *at, *end;
};

/* All that earlier lines have set. */
struct context {
    uint32_t function[3], object, home, file;
    struct position last;
};

struct reader {
    PyObject *entries, *names, *aliases, *functions;
    Py_ssize_t used; /* bytes of `entries` */
    Py_ssize_t events, width, positions, line_at, address_at;
    const int *weights;
    int has_homes;
    struct context context;
    Py_ssize_t number; /* of the line, from 0 */
    struct span line;
    int64_t callee[3];      /* its name, home and object, or -1 */
    bool is_call, is_spent; /* the next cost is a call's; `spent` is not empty */
    figure count, *spent;
    struct position target;
};

/* Raises ValueError(the line's number, the cause). `cause` may show `text`. */
static bool fail(const struct reader *reader, const char *cause, struct span text)
{
    PyObject *shown = PyUnicode_DecodeUTF8(text.at, Py_MIN(text.end - text.at, 40), "ignore");
    PyObject *details =
        shown ? Py_BuildValue("nN", reader->number, PyUnicode_FromFormat(cause, shown)) : NULL;
    if (details)
        PyErr_SetObject(PyExc_ValueError, details);
    Py_XDECREF(shown);
    Py_XDECREF(details);
    return false;
}

static bool is_blank(char letter)
{
    return letter == ' ' || (letter >= '\t' && letter <= '\r');
}

static bool has_more(struct span *rest)
{
    while (rest->at < rest->end && is_blank(*rest->at))
        rest->at++;
    return rest->at < rest->end;
}

static struct span next_word(struct span *rest)
{
    has_more(rest);
    struct span word = *rest;
    while (rest->at < rest->end && !is_blank(*rest->at))
        rest->at++;
    word.end = rest->at;
    return word;
}

static bool is(struct span word, const char *text)
{
    return (size_t)(word.end - word.at) == strlen(text) && !memcmp(word.at, text, strlen(text));
}

static bool read_number(struct span word, figure *value)
{
    *value = 0;
    if (word.at == word.end || word.end - word.at > LONGEST_NUMBER)
        return false;
    if (is(word, "."))
        return true;
    bool is_negative = *word.at == '-';
    word.at += is_negative || *word.at == '+';
    unsigned base = word.end - word.at > 2 && !memcmp(word.at, "0x", 2) ? 16 : 10;
    for (const char *at = word.at + (base == 16 ? 2 : 0); at < word.end; at++) {
        unsigned digit = *at - '0', letter = (*at | 0x20) - 'a';
        if (digit > 9 && (base == 10 || letter > 5))
            return false;
        *value = *value * base + (digit > 9 ? letter + 10 : digit);
    }
    *value = is_negative ? -*value : *value;
    return word.at < word.end;
}

/* Each of its words may be relative to the last position. */
static bool read_position(const struct reader *reader, struct span *rest, struct position *position)
{
    *position = (struct position){0};
    for (Py_ssize_t at = 0; at < reader->positions; at++) {
        struct span word = next_word(rest);
        figure value = 0;
        if (at != reader->line_at && at != reader->address_at)
            continue;
        figure most = at == reader->line_at ? UINT32_MAX : UINT64_MAX;
        if (!is(word, "*") && (!read_number(word, &value) || value > most || value < -most))
            return false;
        bool is_relative = memchr("+-*", *word.at, 3);
        if (at == reader->line_at)
            position->line = value + (is_relative ? reader->context.last.line : 0);
        else
            position->address = value + (is_relative ? reader->context.last.address : 0);
    }
    return true;
}

/* Borrowed. A new name gets the next number. */
static PyObject *number_of(const struct reader *reader, struct span text)
{
    PyObject *name = PyUnicode_FromStringAndSize(text.at, text.end - text.at);
    PyObject *next = name ? PyLong_FromSsize_t(PyDict_GET_SIZE(reader->names)) : NULL;
    PyObject *number = next ? PyDict_SetDefault(reader->names, name, next) : NULL;
    Py_XDECREF(name);
    Py_XDECREF(next);
    return number;
}

/* `NAME`, `(ALIAS) NAME` or `(ALIAS)`. Each `kind` has its own aliases. Negative after an error. */
static int64_t read_name(const struct reader *reader, unsigned kind, struct span text)
{
    has_more(&text);
    const char *close = memchr(text.at, ')', text.end - text.at);
    PyObject *number = NULL, *key;
    figure alias;
    if (text.end - text.at < 2 || text.at[0] != '(' || !Py_ISDIGIT(text.at[1])) {
        number = number_of(reader, text);
    } else if (!close || !read_number((struct span){text.at + 1, close}, &alias)) {
        fail(reader, MALFORMED, reader->line);
    } else if ((key = PyLong_FromUnsignedLongLong(3 * alias + kind))) {
        struct span spelled = {close + 1, text.end};
        if (has_more(&spelled)) {
            if ((number = number_of(reader, spelled)) && PyDict_SetItem(reader->aliases, key, number) < 0)
                number = NULL;
        } else if (!(number = PyDict_GetItem(reader->aliases, key))) {
            fail(reader, "no earlier line gives the name %U", text);
        }
        Py_DECREF(key);
    }
    return number ? PyLong_AsLongLong(number) : -1;
}

/* Lists what the function has spent itself since its `fn=` line. */
static bool leave_function(struct reader *reader)
{
    memset(reader->callee, -1, sizeof reader->callee);
    if (!reader->is_spent)
        return true;
    const uint32_t *names = reader->context.function;
    PyObject *row = Py_BuildValue("IIIN", names[NAME], names[HOME], names[OBJECT],
                                  figures_as_tuple(reader->spent + 1, reader->width - 1));
    bool is_listed = row && PyList_Append(reader->functions, row) == 0;
    Py_XDECREF(row);
    memset(reader->spent, 0, reader->width * sizeof(figure));
    reader->is_spent = false;
    return is_listed;
}

static bool read_figures(const struct reader *reader, struct span rest, figure *costs)
{
    for (Py_ssize_t at = 0; has_more(&rest); at++)
        if (at == reader->events || !read_number(next_word(&rest), &costs[at]))
            return false;
    const int *weight = reader->weights;
    for (Py_ssize_t derived = reader->events; derived < reader->width - 1; derived++)
        for (Py_ssize_t at = 0; at < reader->events; at++)
            costs[derived] += costs[at] * *weight++;
    return true;
}

static bool read_costs(struct reader *reader)
{
    struct context *context = &reader->context;
    struct span rest = reader->line;
    Py_ssize_t size = entry_size(reader->width), room = PyByteArray_GET_SIZE(reader->entries);
    if (!reader->events)
        return fail(reader, "no 'events:' line comes before the costs", rest);
    if (reader->used + size > room && PyByteArray_Resize(reader->entries, 2 * room + size) < 0)
        return false;
    struct entry *entry = memset(PyByteArray_AS_STRING(reader->entries) + reader->used, 0, size);
    reader->used += size;
    struct key *key = &entry->key;
    if (!read_position(reader, &rest, &key->here) || !read_figures(reader, rest, entry->figures + 1))
        return fail(reader, MALFORMED, reader->line);
    memcpy(key->names, context->function, sizeof context->function);
    key->names[SOURCE] = context->file;
    /* Callgrind does not count on from a call that began in an earlier part. */
    if (!reader->is_call || reader->count)
        context->last = key->here;
    if (!reader->is_call) {
        for (Py_ssize_t at = 1; at < reader->width; at++)
            reader->spent[at] += entry->figures[at], reader->is_spent |= entry->figures[at] != 0;
        return true;
    }
    int64_t *callee = reader->callee;
    if (callee[NAME] < 0)
        return fail(reader, "no earlier line gives the function that it calls", rest);
    key->names[CALLEE_NAME] = callee[NAME];
    key->names[CALLEE_HOME] = callee[HOME] < 0 ? context->file : callee[HOME];
    key->names[CALLEE_OBJECT] = callee[OBJECT] < 0 ? context->object : callee[OBJECT];
    key->is_call = true, key->target = reader->target, entry->figures[0] = reader->count;
    callee[HOME] = callee[OBJECT] = -1, reader->is_call = false;
    return true;
}

/* A line of the form KEY=VALUE. */
static bool read_setting(struct reader *reader)
{
    enum { ENTERS, CALLS, SETS_OBJECT, SETS_HOME, SETS_FILE, JUMPS };
    static const struct {
        char key[4];
        uint8_t kind, effect;
    } naming[] = {
        {"fn", NAME, ENTERS},        {"cfn", NAME, CALLS},    {"cfi", HOME, CALLS},
        {"cfl", HOME, CALLS},        {"cob", OBJECT, CALLS},  {"fl", HOME, SETS_HOME},
        {"ob", OBJECT, SETS_OBJECT}, {"fi", HOME, SETS_FILE}, {"fe", HOME, SETS_FILE},
        {"jfi", HOME, JUMPS},        {"jfn", NAME, JUMPS},
    };
    struct context *context = &reader->context;
    struct span line = reader->line, key = {line.at, memchr(line.at, '=', line.end - line.at)};
    if (reader->is_call || !key.end)
        return fail(reader, reader->is_call ? NO_COST : MALFORMED, line);
    struct span value = {key.end + 1, line.end};
    if (is(key, "calls"))
        return (reader->is_call = read_number(next_word(&value), &reader->count) &&
                                  read_position(reader, &value, &reader->target)) ||
               fail(reader, MALFORMED, line);
    if (is(key, "jump") || is(key, "jcnd")) /* It has no cost, and the next line only moves the position. */
        return true;
    size_t row = 0;
    while (!is(key, naming[row].key))
        if (++row == Py_ARRAY_LENGTH(naming))
            return fail(reader, MALFORMED, line);
    int64_t name = read_name(reader, naming[row].kind, value);
    if (name < 0)
        return false;
    switch (naming[row].effect) {
    case ENTERS:
        if (!leave_function(reader))
            return false;
        context->function[NAME] = name, context->function[OBJECT] = context->object;
        context->function[HOME] = reader->has_homes ? context->home : 0;
        context->file = context->home;
        break;
    case CALLS:
        reader->callee[naming[row].kind] = name;
        break;
    case SETS_OBJECT:
        context->object = name;
        break;
    case SETS_HOME:
        context->home = context->file = name;
        break;
    case SETS_FILE:
        context->file = name;
    }
    return true;
}

static bool read_lines(struct reader *reader, struct span text)
{
    for (const char *end;; text.at = end + 1, reader->number++) {
        end = memchr(text.at, '\n', text.end - text.at) ?: text.end;
        struct span *line = &reader->line;
        for (*line = (struct span){text.at, end}; line->at < line->end && is_blank(line->end[-1]);)
            line->end--;
        if (has_more(line) && *line->at != '#' &&
            !(Py_ISDIGIT(*line->at) || memchr("+-*", *line->at, 3) ? read_costs : read_setting)(reader))
            return false;
        if (end == text.end)
            return reader->is_call ? fail(reader, NO_COST, *line) : leave_function(reader);
    }
}

PyObject *read_body(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    struct reader reader = {.callee = {-1, -1, -1}};
    const char *text, *context;
    Py_ssize_t size, context_size, weights_size;
    if (!PyArg_ParseTuple(arguments, "s#y#YO!O!(nnnny#p)", &text, &size, &context, &context_size,
                          &reader.entries, &PyDict_Type, &reader.names, &PyDict_Type, &reader.aliases,
                          &reader.events, &reader.positions, &reader.line_at, &reader.address_at,
                          &reader.weights, &weights_size, &reader.has_homes))
        return NULL;
    memcpy(&reader.context, context, Py_MIN((size_t)context_size, sizeof reader.context));
    reader.width = 1 + reader.events + (reader.events ? weights_size / sizeof(int) / reader.events : 0);
    if (!(reader.spent = PyMem_Calloc(reader.width, sizeof(figure))))
        return PyErr_NoMemory();
    PyObject *result = NULL;
    reader.used = PyByteArray_GET_SIZE(reader.entries);
    if ((reader.functions = PyList_New(0)) && read_lines(&reader, (struct span){text, text + size}) &&
        PyByteArray_Resize(reader.entries, reader.used) == 0)
        result = Py_BuildValue("Oy#", reader.functions, &reader.context, sizeof reader.context);
    Py_XDECREF(reader.functions);
    PyMem_Free(reader.spent);
    return result;
}
