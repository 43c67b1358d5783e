/* What takes the GIL's place on free-threaded Python: one lock for the whole binding.
 *
 * It is held as a critical section, so a thread gives it up whenever it blocks or would release the
 * GIL, and code that is right under the GIL is right under this. The exception is that other
 * threads go on running Python, and so may drop their references at any time.
 *
 * Every function that Python calls begins with LOCK_BINDING, but for those that free or traverse an
 * object which nobody else can reach. A thread that holds an engine's lock must never block in
 * Python, where it would give this one up. */
#ifndef RD_THREADS_H
#define RD_THREADS_H

/* Python 3.13 lacks what this needs, and so turns its GIL on for us. */
#if defined(Py_GIL_DISABLED) && PY_VERSION_HEX >= 0x030e0000

#define WITHOUT_GIL 1

extern PyMutex *binding_lock;

#define UNTIL_BLOCK_ENDS(section, mutex)                                                           \
    PyCriticalSection section __attribute__((cleanup(PyCriticalSection_End)));                     \
    PyCriticalSection_BeginMutex(&section, mutex)

#define LOCK_BINDING UNTIL_BLOCK_ENDS(locked, binding_lock)

/* For Python code that may run for long, as the GIL would change hands in it. A thread that comes
 * back from blocking takes up only its innermost section again. */
#define UNLOCK_BINDING                                                                             \
    PyMutex private_mutex = {0};                                                                   \
    UNTIL_BLOCK_ENDS(unlocked, &private_mutex);                                                    \
    PyEval_RestoreThread(PyEval_SaveThread())

#else

#define WITHOUT_GIL 0
#define LOCK_BINDING (void)0
#define UNLOCK_BINDING (void)0

#endif

#ifndef Py_BEGIN_CRITICAL_SECTION
#define Py_BEGIN_CRITICAL_SECTION(object) {
#define Py_END_CRITICAL_SECTION() }
#endif

void let_others_run(void);
bool start_threads(PyObject *module);

#endif
