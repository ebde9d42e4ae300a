/* Only CPython's public functions are used, found by name, so one build serves every release. */
#include "record/python_stack.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#define PYTHON_FUNCTIONS(X)                                             \
    X(int, Py_IsInitialized, (void))                                    \
    X(void *, PyGILState_GetThisThreadState, (void))                    \
    X(int, PyGILState_Ensure, (void))                                   \
    X(void, PyGILState_Release, (int state))                            \
    X(void, PyErr_Fetch, (void **type, void **value, void **traceback)) \
    X(void, PyErr_Restore, (void *type, void *value, void *traceback))  \
    X(void, PyErr_Clear, (void))                                        \
    X(void *, PyThreadState_GetFrame, (void *thread))                   \
    X(void *, PyFrame_GetBack, (void *frame))                           \
    X(void *, PyFrame_GetCode, (void *frame))                           \
    X(int, PyFrame_GetLineNumber, (void *frame))                        \
    X(void *, PyObject_GetAttr, (void *object, void *name))             \
    X(void *, PyUnicode_InternFromString, (const char *text))           \
    X(const char *, PyUnicode_AsUTF8, (void *text))                     \
    X(void, Py_DecRef, (void *object))

static struct {
/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define DECLARE(result, name, parameters) result(*name) parameters;
    PYTHON_FUNCTIONS(DECLARE)
    void *co_name, *co_filename;
} python;

static atomic_bool is_enabled;

static void find_python(void)
{
    void *address;
#define FIND(result, name, parameters)             \
    if (!(address = dlsym(RTLD_DEFAULT, #name))) { \
        return;                                    \
    }                                              \
    memcpy(&python.name, &address, sizeof address);
    PYTHON_FUNCTIONS(FIND)
    if (python.Py_IsInitialized()) {
        int state = python.PyGILState_Ensure();
        python.co_name = python.PyUnicode_InternFromString("co_name");
        python.co_filename = python.PyUnicode_InternFromString("co_filename");
        python.PyGILState_Release(state);
    }
    is_enabled = python.co_name && python.co_filename;
}

vrk_status vrk_python_stack_enable(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_python);
    return is_enabled ? VRK_OK
                      : vrk_fail(VRK_ERROR_NOT_SUPPORTED,
                                 "this process is not running CPython 3.9 or later");
}

/* The text lasts as long as the code does. */
static const char *text_of(void *code, void *attribute)
{
    void *value = python.PyObject_GetAttr(code, attribute);
    const char *text = value ? python.PyUnicode_AsUTF8(value) : NULL;
    python.Py_DecRef(value);
    if (!text) {
        python.PyErr_Clear();
    }
    return text ? text : "?";
}

void vrk_python_stack_walk(bool (*visit)(const vrk_python_frame *frame, void *data), void *data)
{
    void *thread =
        is_enabled && python.Py_IsInitialized() ? python.PyGILState_GetThisThreadState() : NULL;
    if (!thread) {
        return;
    }
    int state = python.PyGILState_Ensure();
    void *raised[3]; /* a tensor may be freed while an exception is on its way */
    python.PyErr_Fetch(&raised[0], &raised[1], &raised[2]);
    for (void *frame = python.PyThreadState_GetFrame(thread); frame;) {
        void *code = python.PyFrame_GetCode(frame);
        int line = python.PyFrame_GetLineNumber(frame);
        vrk_python_frame seen = {text_of(code, python.co_name), text_of(code, python.co_filename),
                                 line > 0 ? (uint32_t)line : 0};
        void *outer = visit(&seen, data) ? python.PyFrame_GetBack(frame) : NULL;
        python.Py_DecRef(code);
        python.Py_DecRef(frame);
        frame = outer;
    }
    python.PyErr_Restore(raised[0], raised[1], raised[2]);
    python.PyGILState_Release(state);
}
