# The checks that keep a loop over indices within its arrays.

cdef inline int check_members(const Py_ssize_t[:, ::1] teams, Py_ssize_t min_index, Py_ssize_t neurons) except -1:
    cdef Py_ssize_t team, slot
    for team in range(teams.shape[0]):
        for slot in range(teams.shape[1]):
            if not min_index <= teams[team, slot] < neurons:
                raise ValueError(f"there is no neuron {teams[team, slot]} among {neurons}")
    return 0


cdef inline int check_indices(const Py_ssize_t[::1] indices, Py_ssize_t count) except -1:
    cdef Py_ssize_t i
    for i in range(indices.shape[0]):
        if not 0 <= indices[i] < count:
            raise ValueError(f"an index must be at least 0 and below {count}, got {indices[i]}")
    return 0
