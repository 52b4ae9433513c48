from cpython.buffer cimport PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer


cdef inline double* get_data(object array) except? NULL:
    """Return the memory of a new float64 `array`, valid while that lives. A typed memoryview would cost far more."""
    cdef Py_buffer view
    PyObject_GetBuffer(array, &view, PyBUF_WRITABLE)
    cdef double* data = <double*>view.buf
    PyBuffer_Release(&view)
    return data
