/* libjrf: starts Python, and hands each call to the function of its name in capi.pyx.
 * It does not link libpython. The application does, so that there is only ever one.
 */
#include <Python.h>
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>

#include "jrf.h"

/* Each function's name, parameters and arguments. */
#define CALLS(X) \
  X(register, (const jrf_image *a, int b, const jrf_options *c, jrf_result **d), (a, b, c, d)) \
  X(get_verdict, (const jrf_result *a, int b, jrf_verdict *c), (a, b, c)) \
  X(get_transform, (const jrf_result *a, int b, double *c), (a, b, c)) \
  X(map_points, (const jrf_result *a, int b, int c, const double *d, size_t e, double *f), \
    (a, b, c, d, e, f)) \
  X(get_aligned, (const jrf_result *a, int b, jrf_image *c), (a, b, c)) \
  X(get_fused, (const jrf_result *a, jrf_image *b), (a, b)) \
  X(get_map, (const jrf_result *a, const char *b, jrf_image *c), (a, b, c)) \
  X(apply, (const jrf_result *a, int b, const jrf_image *c, const char *d, const jrf_image *e), \
    (a, b, c, d, e)) \
  X(save, (const jrf_result *a, const char *b, int c), (a, b, c)) \
  X(load, (const char *a, jrf_result **b), (a, b)) \
  X(fuse, (const jrf_image *a, int b, const jrf_options *c, const jrf_image *d), (a, b, c, d)) \
  X(fuse_with_map, (const jrf_image *a, int b, const jrf_options *c, const jrf_image *d, \
    const char *e, const jrf_image *f), (a, b, c, d, e, f)) \
  X(sharpen, (const jrf_image *a, const jrf_image *b, int c, int d, const jrf_options *e, \
    const jrf_image *f, jrf_trust *g), (a, b, c, d, e, f, g)) \
  X(score, (const jrf_image *a, int b, const jrf_image *c, const char *d, \
    const jrf_options *e, double *f), (a, b, c, d, e, f)) \
  X(stitch, (const jrf_image *a, int b, const jrf_options *c, jrf_mosaic **d), (a, b, c, d)) \
  X(get_tile, (const jrf_mosaic *a, int b, double *c, jrf_trust *d), (a, b, c, d)) \
  X(get_mosaic, (const jrf_mosaic *a, jrf_image *b), (a, b))

#define DECLARE(name, parameters, arguments) static int (*call_##name) parameters;
CALLS(DECLARE)

static PyObject *module; /* set once every function has been found */
static atomic_bool ready;
static pthread_mutex_t starting = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local char message[2048];

const char *jrf_error(void) { return message; }

static jrf_status fail(jrf_status status, const char *what, const char *why) {
  snprintf(message, sizeof message, "%s%s", what, why ? why : "");
  return status;
}

/* The status and the text of the pending exception, which is cleared. */
static jrf_status explain(void) {
  PyObject *type, *error, *trace;
  PyErr_Fetch(&type, &error, &trace);
  PyErr_NormalizeException(&type, &error, &trace);
  int status = JRF_NOT_OPEN;
  const char *text = NULL;
  PyObject *outcome = module ? PyObject_CallMethod(module, "explain", "O", error)
                             : PyObject_Repr(error);
  if (outcome && module) {
    PyArg_ParseTuple(outcome, "iy", &status, &text);
    fail(status, "", text);
  } else if (module) {
    status = fail(JRF_NO_MEMORY, "There is not enough memory.", NULL);
  } else {
    fail(status, "This Python cannot import jrf: ", outcome ? PyUnicode_AsUTF8(outcome) : NULL);
  }
  Py_XDECREF(outcome);
  Py_XDECREF(type);
  Py_XDECREF(error);
  Py_XDECREF(trace);
  PyErr_Clear();
  return status;
}

static jrf_status start(const char *python) {
  if (Py_Version >> 16 != PY_VERSION_HEX >> 16) {
    return fail(JRF_NOT_OPEN, "jrf was built for Python " PY_VERSION ", not ", Py_GetVersion());
  }
  if (Py_IsInitialized()) return JRF_OK;
  Dl_info library; /* NumPy cannot load if a host opened libpython with RTLD_LOCAL */
  if (dladdr((void *)Py_IsInitialized, &library)) {
    dlopen(library.dli_fname, RTLD_NOW | RTLD_GLOBAL | RTLD_NOLOAD);
  }
  /* The host keeps its locale, signal handlers and streams. */
  PyPreConfig first;
  PyPreConfig_InitPythonConfig(&first);
  first.configure_locale = 0;
  first.utf8_mode = 1;
  /* Python takes SIGINT after all when its signal module is first imported, so that is undone. */
  struct sigaction own;
  sigaction(SIGINT, NULL, &own);
  PyConfig config;
  PyConfig_InitPythonConfig(&config);
  config.install_signal_handlers = config.configure_c_stdio = config.parse_argv = 0;
  PyStatus status = Py_PreInitialize(&first);
  if (python && !PyStatus_Exception(status)) {
    status = PyConfig_SetBytesString(&config, &config.executable, python);
  }
  if (!PyStatus_Exception(status)) status = Py_InitializeFromConfig(&config);
  PyConfig_Clear(&config);
  if (PyStatus_Exception(status)) {
    return fail(JRF_NOT_OPEN, "Python did not start: ", status.err_msg);
  }
  Py_XDECREF(PyImport_ImportModule("_signal"));
  PyErr_Clear();
  sigaction(SIGINT, &own, NULL);
  PyEval_SaveThread(); /* or other threads would wait for ever */
  return JRF_OK;
}

static void *find(PyObject *functions, const char *name) {
  PyObject *capsule = PyDict_GetItemString(functions, name);
  return PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule));
}

jrf_status jrf_open(const char *python) {
  if (ready) return JRF_OK;
  pthread_mutex_lock(&starting);
  jrf_status status = start(python);
  pthread_mutex_unlock(&starting);
  if (status != JRF_OK) return status;
  PyGILState_STATE state = PyGILState_Ensure();
  PyObject *found = PyImport_ImportModule("jrf._ext.capi");
  PyObject *functions = found ? PyObject_GetAttrString(found, "__pyx_capi__") : NULL;
  if (!functions) {
    status = explain();
  } else if (!ready) {
#define FIND(name, parameters, arguments) call_##name = find(functions, "call_" #name);
    CALLS(FIND)
    module = Py_NewRef(found);
    ready = 1;
  }
  Py_XDECREF(functions);
  Py_XDECREF(found);
  PyGILState_Release(state);
  return status;
}

#define DEFINE(name, parameters, arguments) \
  jrf_status jrf_##name parameters { \
    if (!ready) return fail(JRF_NOT_OPEN, "Call jrf_open first.", NULL); \
    PyGILState_STATE state = PyGILState_Ensure(); \
    jrf_status status = call_##name arguments < 0 ? explain() : JRF_OK; \
    PyGILState_Release(state); \
    return status; \
  }
CALLS(DEFINE)

static void release(void *handle) {
  if (!handle) return;
  PyGILState_STATE state = PyGILState_Ensure();
  Py_DECREF((PyObject *)handle);
  PyGILState_Release(state);
}

void jrf_free_result(jrf_result *result) { release(result); }
void jrf_free_mosaic(jrf_mosaic *mosaic) { release(mosaic); }
