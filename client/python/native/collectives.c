/* The collectives, for a number or an array that the library can use as it lies. For anything else they do nothing and
 * return None, and _collectives.py converts or refuses it. Only that file calls them, always with a Handle first.
 * The general call, for _calls.py, takes bare addresses. */
#include "native.h"

enum collective {
    BARRIER,
    ALLREDUCE,
    BROADCAST,
    ALLGATHER,
    AVERAGE
};

struct call {
    enum collective collective;
    const void *in;
    void *out;
    size_t count;
    coord_type type;
    coord_op op;
    int root;
    double weight;
};

static coord_status call_library(coord_group *group, const struct call *call)
{
    switch (call->collective) {
    case ALLREDUCE:
        return coord_allreduce(group, call->in, call->out, call->count, call->type, call->op);
    case BROADCAST:
        return coord_broadcast(group, call->out, call->count, call->type, call->root);
    case ALLGATHER:
        return coord_allgather(group, call->in, call->out, call->count, call->type);
    case AVERAGE:
        return coord_average(group, call->out, call->count, call->type, call->weight);
    default:
        return coord_barrier(group);
    }
}

static bool run(PyObject *group, const struct call *call)
{
    struct handle *handle = (struct handle *)group;
    if (!handle_enter(handle))
        return false;
    PyThreadState *thread = PyEval_SaveThread();
    coord_status status = call_library(handle->pointer, call);
    PyEval_RestoreThread(thread);
    check_status(status);
    return handle_exit(handle);
}

/* A format of one letter means this machine's byte order and alignment. */
static bool find_type(const Py_buffer *view, coord_type *type)
{
    static const struct {
        char letter;
        Py_ssize_t size;
        coord_type type;
    } types[] = {{'d', 8, COORD_FLOAT64}, {'f', 4, COORD_FLOAT32}, {'l', 8, COORD_INT64},  {'q', 8, COORD_INT64},
                 {'i', 4, COORD_INT32},   {'e', 2, COORD_FLOAT16}, {'L', 8, COORD_UINT64}, {'Q', 8, COORD_UINT64},
                 {'I', 4, COORD_UINT32},  {'b', 1, COORD_INT8},    {'B', 1, COORD_UINT8}};
    for (size_t i = 0; i < sizeof types / sizeof *types; i++) {
        if (view->format[0] == types[i].letter && !view->format[1] && view->itemsize == types[i].size) {
            *type = types[i].type;
            return true;
        }
    }
    return false;
}

/* Subclasses are left out: a masked array's buffer hides its mask. */
static bool is_array(PyObject *values)
{
    static PyObject *ndarray;
    if (!ndarray) {
        PyObject *numpy = PyImport_ImportModule("numpy");
        ndarray = numpy ? PyObject_GetAttrString(numpy, "ndarray") : NULL;
        Py_XDECREF(numpy);
        PyErr_Clear();
    }
    return (PyObject *)Py_TYPE(values) == ndarray;
}

static bool view_array(PyObject *values, int flags, Py_buffer *view, coord_type *type)
{
    if (!is_array(values))
        return false;
    if (PyObject_GetBuffer(values, view, flags | PyBUF_C_CONTIGUOUS | PyBUF_FORMAT)) {
        PyErr_Clear();
        return false;
    }
    if (find_type(view, type))
        return true;
    PyBuffer_Release(view);
    return false;
}

static PyObject *run_on_number(PyObject *group, PyObject *number, struct call call)
{
    bool is_float = PyFloat_CheckExact(number);
    int overflow = 0;
    double real = is_float ? PyFloat_AsDouble(number) : 0;
    long long whole = is_float ? 0 : PyLong_AsLongLongAndOverflow(number, &overflow);
    if (overflow || (!is_float && call.collective == AVERAGE))
        return Py_NewRef(Py_None);
    call.in = call.out = is_float ? (void *)&real : (void *)&whole;
    call.type = is_float ? COORD_FLOAT64 : COORD_INT64;
    call.count = 1;
    if (!run(group, &call))
        return NULL;
    return is_float ? PyFloat_FromDouble(real) : PyLong_FromLongLong(whole);
}

static PyObject *run_in_place(PyObject *group, PyObject *values, struct call call)
{
    if (PyFloat_CheckExact(values) || PyLong_CheckExact(values))
        return run_on_number(group, values, call);
    Py_buffer view;
    if (!view_array(values, PyBUF_WRITABLE, &view, &call.type))
        return Py_NewRef(Py_None);
    if (call.collective == AVERAGE && call.type != COORD_FLOAT32 && call.type != COORD_FLOAT64) {
        PyBuffer_Release(&view);
        return Py_NewRef(Py_None);
    }
    call.in = call.out = view.buf;
    call.count = (size_t)(view.len / view.itemsize);
    bool succeeded = run(group, &call);
    PyBuffer_Release(&view);
    return succeeded ? Py_NewRef(values) : NULL;
}

static bool are_alike_and_apart(const Py_buffer *in, const Py_buffer *out)
{
    if (in->ndim != out->ndim)
        return false;
    for (int axis = 0; axis < in->ndim; axis++)
        if (in->shape[axis] != out->shape[axis])
            return false;
    uintptr_t from = (uintptr_t)in->buf, to = (uintptr_t)out->buf;
    return from + in->len <= to || to + out->len <= from;
}

/* An allgather's target is made for it by _collectives.py. */
static PyObject *run_into(PyObject *group, PyObject *source, PyObject *target, struct call call)
{
    Py_buffer in, out;
    coord_type out_type;
    if (!view_array(source, 0, &in, &call.type))
        return Py_NewRef(Py_None);
    PyObject *result = Py_None;
    if (view_array(target, PyBUF_WRITABLE, &out, &out_type)) {
        call.in = in.buf;
        call.out = out.buf;
        call.count = (size_t)(in.len / in.itemsize);
        if (out_type == call.type && (call.collective == ALLGATHER || are_alike_and_apart(&in, &out)))
            result = run(group, &call) ? target : NULL;
        PyBuffer_Release(&out);
    }
    PyBuffer_Release(&in);
    return Py_XNewRef(result);
}

static PyObject *barrier(PyObject *Py_UNUSED(module), PyObject *group)
{
    return run(group, &(struct call){.collective = BARRIER}) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *allreduce(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t Py_UNUSED(count))
{
    PyObject *group = arguments[0], *values = arguments[1], *out = arguments[2];
    struct call call = {ALLREDUCE, .op = (coord_op)PyLong_AsLong(arguments[3])};
    return out == Py_None ? run_in_place(group, values, call) : run_into(group, values, out, call);
}

static PyObject *broadcast(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t Py_UNUSED(count))
{
    return run_in_place(arguments[0], arguments[1], (struct call){BROADCAST, .root = (int)PyLong_AsLong(arguments[2])});
}

static PyObject *allgather(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t Py_UNUSED(count))
{
    return run_into(arguments[0], arguments[1], arguments[2], (struct call){.collective = ALLGATHER});
}

static PyObject *average(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t Py_UNUSED(count))
{
    return run_in_place(arguments[0], arguments[1], (struct call){AVERAGE, .weight = PyFloat_AsDouble(arguments[2])});
}

static PyObject *general_call(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    struct handle *handle;
    int starts, kind, type, op;
    Py_ssize_t count;
    PyObject *in, *out, *in_counts, *out_counts;
    coord_call call = COORD_CALL_INIT;
    if (!PyArg_ParseTuple(arguments, "O!piOOniiiiOO", handle_type, &handle, &starts, &kind, &in, &out, &count, &type,
                          &op, &call.rank, &call.tag, &in_counts, &out_counts))
        return NULL;
    call.kind = (coord_call_kind)kind;
    call.type = (coord_type)type;
    call.op = (coord_op)op;
    call.count = (size_t)count;
    call.in = PyLong_AsVoidPtr(in);
    call.out = PyLong_AsVoidPtr(out);
    call.in_counts = PyLong_AsVoidPtr(in_counts);
    call.out_counts = PyLong_AsVoidPtr(out_counts);
    if (PyErr_Occurred() || !handle_enter(handle))
        return NULL;
    coord_request *request = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    coord_status status = starts ? coord_start(handle->pointer, &call, &request) : coord_run(handle->pointer, &call);
    PyEval_RestoreThread(thread);
    check_status(status);
    return handle_exit(handle) ? PyLong_FromVoidPtr(request) : NULL;
}

PyMethodDef collective_functions[] = {
    {"barrier", barrier, METH_O, NULL},
    {"allreduce", METHOD(allreduce), METH_FASTCALL, NULL},
    {"broadcast", METHOD(broadcast), METH_FASTCALL, NULL},
    {"allgather", METHOD(allgather), METH_FASTCALL, NULL},
    {"average", METHOD(average), METH_FASTCALL, NULL},
    {"call", general_call, METH_VARARGS, NULL},
    {0},
};
