# The functions of structs.py, for the compiled core. They need no header of NumPy's, so one build serves every NumPy.

cdef extern from "Python.h":
    """
    static inline PyObject *minipy_blank(PyObject *kind) {
        PyTypeObject *base = (PyTypeObject *)kind;
        while (base->tp_base != &PyBaseObject_Type) base = base->tp_base;
        PyObject *nothing = PyTuple_New(0);
        PyObject *made = nothing ? base->tp_new((PyTypeObject *)kind, nothing, NULL) : NULL;
        Py_XDECREF(nothing);
        return made;
    }

    static inline PyObject *minipy_recast(PyObject *kind, PyObject *x) {
        PyTypeObject *type = (PyTypeObject *)kind;
        if (type->tp_basicsize != Py_TYPE(x)->tp_basicsize) return PyObject_CallOneArg(kind, x);
        PyObject *made = type->tp_alloc(type, 0);
        if (made) memcpy(made + 1, x + 1, type->tp_basicsize - sizeof(PyObject));
        return made;
    }

    static inline PyObject *minipy_boxed(PyObject *kind, double x) {
        PyObject *made = ((PyTypeObject *)kind)->tp_alloc((PyTypeObject *)kind, 0);
        if (made) ((PyFloatObject *)made)->ob_fval = x;
        return made;
    }

    /* The leading fields of an array and of a dtype, which are the same in NumPy 1 and 2. */
    typedef struct { PyObject_HEAD PyTypeObject *scalar; char kind; } minipy_dtype;
    typedef struct {
        PyObject_HEAD char *data; int ndim; Py_ssize_t *shape, *strides; PyObject *base; minipy_dtype *dtype; int flags;
    } minipy_array;

    static inline int minipy_holds_objects(PyObject *array) {
        minipy_dtype *dtype = ((minipy_array *)array)->dtype;
        if (dtype->kind && strchr("fibuc", dtype->kind)) return 0;
        PyObject *answer = PyObject_GetAttrString((PyObject *)dtype, "hasobject");
        int holds = answer ? answer == Py_True : -1;
        Py_XDECREF(answer);
        return holds;
    }

    static inline Py_ssize_t minipy_size_of(PyObject *array) {
        Py_ssize_t size = 1;
        for (int axis = 0; axis < ((minipy_array *)array)->ndim; axis++) size *= ((minipy_array *)array)->shape[axis];
        return size;
    }

    #define minipy_base_of(array) Py_NewRef(((minipy_array *)(array))->base ? ((minipy_array *)(array))->base : Py_None)
    #define minipy_dtype_of(array) Py_NewRef((PyObject *)((minipy_array *)(array))->dtype)
    #define minipy_is_c_contiguous(array) (((minipy_array *)(array))->flags & 1)
    #define minipy_is_only_holder(list, position) (Py_REFCNT(PyList_GET_ITEM(list, position)) == 1)
    #define minipy_data_address(array) ((size_t)((minipy_array *)(array))->data)
    """
    object blank "minipy_blank" (object kind)
    object recast "minipy_recast" (object kind, object x)
    object boxed "minipy_boxed" (object kind, double x)
    double as_double "PyFloat_AsDouble" (object x) except? -1.0
    Py_ssize_t size_of "minipy_size_of" (object array)
    object base_of "minipy_base_of" (object array)
    object dtype_of "minipy_dtype_of" (object array)
    bint holds_objects "minipy_holds_objects" (object array) except -1
    bint is_c_contiguous "minipy_is_c_contiguous" (object array)
    bint is_only_holder "minipy_is_only_holder" (list holder, Py_ssize_t position)
    size_t data_address "minipy_data_address" (object array)
