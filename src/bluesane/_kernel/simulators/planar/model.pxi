# The constants of a planar robot: a base that slides without rotating, and a tree of hinged links on it.
#
# Body 0 is the base, and a parent precedes its children. The joints are the base's slides along x and perhaps y, then
# each link's hinge. Angles are counterclockwise. A body's own frame has its origin at its hinge.

cdef enum:
    MAX_TREE_SIZE = 8  # bodies
    MAX_JOINTS = 9
    MAX_CAPSULES = 8
    MAX_PAIRS = 3

cdef struct Softness:  # of a constraint, from MuJoCo's solimp and solref
    double min_impedance
    double max_impedance
    double inverse_width  # of the penetration at which the impedance reaches its maximum
    double stiffness
    double damping

cdef struct Joint:
    double sign  # -1 if the task's state measures this angle clockwise
    double armature
    double damping
    double stiffness
    bint is_limited
    double lower  # where the limit starts to act, so with its margin
    double upper
    double inverse_mass  # in the reference pose, which scales the limit's softness
    int motor  # the index of its action, or -1
    double gear

cdef struct Body:
    int parent
    double hinge[2]  # in the parent's frame
    double center[2]  # of mass
    double mass
    double inertia  # about the hinge
    double viscous_drag[3]  # times the velocity along its own x and y, and about its center
    double quadratic_drag[3]

cdef struct Capsule:
    int body
    double center[2]
    double axis[2]  # of unit length
    double half_length
    double radius
    double friction  # with the floor
    double inverse_mass  # of its body, in the reference pose

cdef struct Options:
    int slide_count
    int frame_skip
    double time_step
    bint is_runge_kutta  # otherwise Euler's method, with implicit damping
    bint has_fluid
    double gravity[2]
    double max_action
    double contact_margin
    Softness contact_softness
    Softness limit_softness


@cython.final
cdef class PlanarModel:
    """A robot's validated constants. Each argument is a dict, or a list of dicts, with the fields of its struct.

    `pairs` lists the indices of capsules that can collide, the first on an ancestor of the second's body.
    """

    cdef Options options
    cdef int body_count, joint_count, capsule_count, pair_count, motor_count
    cdef Body bodies[MAX_TREE_SIZE]
    cdef Joint joints[MAX_JOINTS]
    cdef Capsule capsules[MAX_CAPSULES]
    cdef int pairs[MAX_PAIRS][2]

    def __cinit__(self, dict options, list bodies, list joints, list capsules, list pairs):
        cdef int i
        self.options = options
        self.body_count = validate_index("the number of bodies", len(bodies), 2, MAX_TREE_SIZE)
        self.joint_count = validate_index("slide_count", self.options.slide_count, 1, 2) + self.body_count - 1
        validate_index("the number of joints", len(joints), self.joint_count, self.joint_count)
        self.capsule_count = validate_index("the number of capsules", len(capsules), 0, MAX_CAPSULES)
        self.pair_count = validate_index("the number of pairs", len(pairs), 0, MAX_PAIRS)
        validate_index("frame_skip", self.options.frame_skip, 1, 1000)
        for i in range(self.body_count):
            self.bodies[i] = bodies[i]
            validate_index("parent", self.bodies[i].parent, 0, max(i - 1, 0))
        for i in range(self.joint_count):
            self.joints[i] = joints[i]
            self.motor_count = max(self.motor_count, validate_index("motor", self.joints[i].motor, -1, i) + 1)
        for i in range(self.capsule_count):
            self.capsules[i] = capsules[i]
            validate_index("body", self.capsules[i].body, 1, self.body_count - 1)
        for i in range(2 * self.pair_count):
            self.pairs[i // 2][i % 2] = validate_index("capsule", pairs[i // 2][i % 2], 0, self.capsule_count - 1)

    cdef inline int get_hinge(self, int body) noexcept nogil:
        """Return the index of a link's joint."""
        return self.options.slide_count + body - 1


cdef int validate_index(str name, Py_ssize_t value, int low, int high) except -2:
    if not low <= value <= high:
        raise ValueError(f"{name} must be from {low} to {high}, got {value}")
    return value
