# The unconstrained dynamics of WIDTH robots, by the articulated-body algorithm, in time linear in the number of links.
#
# Quantities are along the world's axes, and about a body's hinge. A body's acceleration here is only the part that is
# linear in the joints' accelerations. The centripetal part is counted among its forces.

cdef struct Point:
    Vector x
    Vector y

cdef struct Spatial:  # a velocity, an acceleration or a force
    Vector x
    Vector y
    Vector angular

cdef struct Inertia:  # a symmetric matrix on Spatial
    Vector xx
    Vector xy
    Vector yy
    Spatial angular  # the last row

cdef struct Motion:  # a solution's accelerations
    Vector joints[MAX_JOINTS]
    Spatial bodies[MAX_TREE_SIZE]

cdef struct BodyState:
    Point position
    Point offset  # from the parent's hinge
    Point center  # of mass, from its own hinge
    Spatial velocity
    Point centripetal  # the hinge's acceleration if no joint accelerates
    Spatial applied_force
    Inertia inertia  # `factor_tree` adds the subtree's
    Spatial force  # `solve_tree` adds the subtree's
    Spatial gain  # the angular acceleration for each unit of the hinge's x and y, and of the parent's angular one
    Vector inverse_pivot

cdef struct Tree:
    Vector positions[MAX_JOINTS]
    Vector velocities[MAX_JOINTS]
    Vector armatures[MAX_JOINTS]  # what `factor_tree` adds to the diagonal of the mass matrix
    Vector torques[MAX_JOINTS]  # what `solve_tree` applies to the joints
    Vector angles[MAX_TREE_SIZE + GROUP]  # with padding for `compute_sincos_row`
    Vector cosines[MAX_TREE_SIZE + GROUP]
    Vector sines[MAX_TREE_SIZE + GROUP]
    BodyState bodies[MAX_TREE_SIZE]


cdef inline Point rotate_to_world(const Tree* tree, int body, const double* local) noexcept nogil:
    """Return local[2], a direction in the frame of `body`, along the world's axes."""
    return Point(
        fuse(tree.cosines[body], local[0], tree.sines[body] * -local[1]),
        fuse(tree.sines[body], local[0], tree.cosines[body] * local[1]),
    )


cdef inline Point shift_motion(Spatial motion, Point offset) noexcept nogil:
    """Return the velocity or acceleration of the point at `offset` from a body's hinge."""
    return Point(fuse(-motion.angular, offset.y, motion.x), fuse(motion.angular, offset.x, motion.y))


cdef inline Vector compute_moment(Point offset, Vector x, Vector y, Vector torque) noexcept nogil:
    """Return `torque` plus the moment of the force (`x`, `y`) at `offset`."""
    return fuse(offset.x, y, fuse(-offset.y, x, torque))


cdef inline void add_force(Spatial* total, Spatial force, Point offset) noexcept nogil:
    """Add a `force` at `offset` to `total`, in place."""
    total.x += force.x
    total.y += force.y
    total.angular += compute_moment(offset, force.x, force.y, force.angular)


cdef inline void add_inertia(Inertia* total, Inertia inertia, Point offset) noexcept nogil:
    """Add an `inertia` about `offset` to `total`, in place."""
    cdef Vector x = compute_moment(offset, inertia.xx, inertia.xy, inertia.angular.x)
    cdef Vector y = compute_moment(offset, inertia.xy, inertia.yy, inertia.angular.y)
    total.xx += inertia.xx
    total.xy += inertia.xy
    total.yy += inertia.yy
    add_force(
        &total.angular,
        Spatial(x, y, compute_moment(offset, inertia.angular.x, inertia.angular.y, inertia.angular.angular)),
        offset,
    )


cdef void update_bodies(PlanarModel model, Tree* tree) noexcept nogil:
    """Write each body's pose, velocity and applied force, from the joints' positions and velocities."""
    cdef BodyState* state = tree.bodies
    cdef const BodyState* parent
    cdef const Body* body
    cdef Point velocity
    cdef Vector squared_speed, x, y
    cdef int i
    state.position.x = tree.positions[0]
    state.velocity.x = tree.velocities[0]
    if model.options.slide_count == 2:
        state.position.y = tree.positions[1]
        state.velocity.y = tree.velocities[1]
    for i in range(1, model.body_count):
        tree.angles[i] = tree.angles[model.bodies[i].parent] + tree.positions[model.get_hinge(i)]
    compute_sincos_row(
        <double*>(tree.cosines + 1), <double*>(tree.sines + 1), <double*>(tree.angles + 1), (model.body_count - 1) * WIDTH
    )
    for i in range(1, model.body_count):
        body = &model.bodies[i]
        state = &tree.bodies[i]
        parent = &tree.bodies[body.parent]
        state.offset = rotate_to_world(tree, body.parent, body.hinge)
        state.center = rotate_to_world(tree, i, body.center)
        state.position = Point(parent.position.x + state.offset.x, parent.position.y + state.offset.y)
        velocity = shift_motion(parent.velocity, state.offset)
        state.velocity = Spatial(velocity.x, velocity.y, parent.velocity.angular + tree.velocities[model.get_hinge(i)])
        squared_speed = parent.velocity.angular * parent.velocity.angular
        state.centripetal.x = fuse(-squared_speed, state.offset.x, parent.centripetal.x)
        state.centripetal.y = fuse(-squared_speed, state.offset.y, parent.centripetal.y)
        squared_speed = state.velocity.angular * state.velocity.angular
        x = fuse(squared_speed, state.center.x, model.options.gravity[0] - state.centripetal.x) * body.mass
        y = fuse(squared_speed, state.center.y, model.options.gravity[1] - state.centripetal.y) * body.mass
        state.applied_force = Spatial(x, y, fuse(state.center.x, y, -state.center.y * x))
        if model.options.has_fluid:
            add_force(&state.applied_force, compute_fluid_force(body, state, tree.cosines[i], tree.sines[i]), state.center)


cdef inline Vector compute_drag(const Body* body, int axis, Vector speed) noexcept nogil:
    return -speed * fuse(compute_absolute(speed), body.quadratic_drag[axis], body.viscous_drag[axis])


cdef inline Spatial compute_fluid_force(
    const Body* body, const BodyState* state, Vector cosine, Vector sine
) noexcept nogil:
    """Return the force at the center of mass, in MuJoCo's inertia-based model, which takes a body for a box."""
    cdef Point velocity = shift_motion(state.velocity, state.center)
    cdef Vector x = compute_drag(body, 0, fuse(cosine, velocity.x, sine * velocity.y))
    cdef Vector y = compute_drag(body, 1, fuse(cosine, velocity.y, -sine * velocity.x))
    return Spatial(fuse(cosine, x, -sine * y), fuse(sine, x, cosine * y), compute_drag(body, 2, state.velocity.angular))


cdef inline void reset_inertias(PlanarModel model, Tree* tree) noexcept nogil:
    """Write each body's own inertia and applied force, for `factor_tree` and `solve_tree` to add to."""
    cdef BodyState* state
    cdef Vector mass
    cdef int i
    for i in range(model.body_count):
        state = &tree.bodies[i]
        mass = broadcast(model.bodies[i].mass)
        state.inertia = Inertia(
            mass, broadcast(0.0), mass,
            Spatial(-mass * state.center.y, mass * state.center.x, broadcast(model.bodies[i].inertia)),
        )
        state.force = state.applied_force


cdef inline void clear_forces(PlanarModel model, Tree* tree) noexcept nogil:
    cdef int i
    for i in range(model.body_count):
        memset(&tree.bodies[i].force, 0, sizeof(Spatial))


cdef void factor_tree(PlanarModel model, Tree* tree) noexcept nogil:
    """Eliminate each link's rotation, leaves first. It reads `tree.armatures`, and overwrites the bodies' inertias."""
    cdef BodyState* state
    cdef Inertia inertia
    cdef Spatial gain
    cdef Vector armature, inverse
    cdef int i
    for i in range(model.body_count - 1, 0, -1):
        state = &tree.bodies[i]
        inertia = state.inertia
        armature = tree.armatures[model.get_hinge(i)]
        inverse = broadcast(1.0) / (inertia.angular.angular + armature)
        gain = Spatial(-inertia.angular.x * inverse, -inertia.angular.y * inverse, armature * inverse)
        state.gain = gain
        state.inverse_pivot = inverse
        inertia.xx = fuse(gain.x, inertia.angular.x, inertia.xx)
        inertia.xy = fuse(gain.x, inertia.angular.y, inertia.xy)
        inertia.yy = fuse(gain.y, inertia.angular.y, inertia.yy)
        inertia.angular.x *= gain.angular
        inertia.angular.y *= gain.angular
        inertia.angular.angular *= gain.angular
        add_inertia(&tree.bodies[model.bodies[i].parent].inertia, inertia, state.offset)
    state = tree.bodies
    state.inertia.xx += tree.armatures[0]
    if model.options.slide_count == 2:
        state.inertia.yy += tree.armatures[1]
        state.inverse_pivot = broadcast(1.0) / fuse(state.inertia.xx, state.inertia.yy, -state.inertia.xy * state.inertia.xy)
    else:
        state.inverse_pivot = broadcast(1.0) / state.inertia.xx


cdef void solve_tree(PlanarModel model, Tree* tree, Motion* motion) noexcept nogil:
    """Write `motion`, under `tree.torques` and the bodies' forces, which it overwrites. Call `factor_tree` first."""
    cdef BodyState* state
    cdef Spatial parent
    cdef Point hinge
    cdef Vector torque, total, x, y
    cdef int i
    for i in range(model.body_count - 1, 0, -1):
        state = &tree.bodies[i]
        torque = tree.torques[model.get_hinge(i)]
        total = state.force.angular + torque
        state.force.angular = total * state.inverse_pivot  # its angular acceleration if its parent were fixed
        add_force(
            &tree.bodies[model.bodies[i].parent].force,
            Spatial(
                fuse(state.gain.x, total, state.force.x),
                fuse(state.gain.y, total, state.force.y),
                fuse(state.gain.angular, total, -torque),
            ),
            state.offset,
        )
    state = tree.bodies
    x = state.force.x + tree.torques[0]
    if model.options.slide_count == 2:
        y = state.force.y + tree.torques[1]
        motion.joints[0] = fuse(state.inertia.yy, x, -state.inertia.xy * y) * state.inverse_pivot
        motion.joints[1] = fuse(state.inertia.xx, y, -state.inertia.xy * x) * state.inverse_pivot
        motion.bodies[0] = Spatial(motion.joints[0], motion.joints[1], broadcast(0.0))
    else:
        motion.joints[0] = x * state.inverse_pivot
        motion.bodies[0] = Spatial(motion.joints[0], broadcast(0.0), broadcast(0.0))
    for i in range(1, model.body_count):
        state = &tree.bodies[i]
        parent = motion.bodies[model.bodies[i].parent]
        hinge = shift_motion(parent, state.offset)
        total = fuse(state.gain.angular, parent.angular, state.force.angular)
        total = fuse(state.gain.x, hinge.x, fuse(state.gain.y, hinge.y, total))
        motion.bodies[i] = Spatial(hinge.x, hinge.y, total)
        motion.joints[model.get_hinge(i)] = total - parent.angular
