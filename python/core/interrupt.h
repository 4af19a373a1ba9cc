#ifndef MILLPOND_PYTHON_INTERRUPT_H
#define MILLPOND_PYTHON_INTERRUPT_H

#include "core.h"

/* Takes an exception from PyErr_Fetch(), and has the main thread raise it at its next chance. */
void raise_soon(PyObject *type, PyObject *value, PyObject *traceback);

#endif
