# Solves for the constrained accelerations of WIDTH robots, and integrates them.
#
# Given the set of rows that push, the problem is linear: a limit adds to its joint's armature, and a floor contact to its
# body's inertia. So an iteration is one pass over the tree, and the solution is exact once the set stops changing.
# A lane whose set is final repeats the same arithmetic while others iterate, so its result does not depend on them.

cdef enum:
    # After this many iterations only a lane's first wrong row changes. That is Murty's rule, which cannot cycle.
    BLOCK_ITERATIONS = 8
    MAX_ITERATIONS = 200

cdef struct Workspace:
    Tree tree
    Constraints constraints
    Motion motion  # the latest solution, from which the next one starts
    Vector motor_torques[MAX_JOINTS]


cdef inline void update_row(Row* row, Vector acceleration, Vector* change, bint is_single) noexcept nogil:
    """Activate `row` where its `acceleration` falls short. change[0] becomes positive in each lane that this changes."""
    cdef Vector weight = select_less(acceleration, row.reference, row.weight, 0.0)
    if unlikely(is_single):
        weight = select_less(0.0, change[0], row.active_weight, weight)
    change[0] += compute_absolute(weight - row.active_weight)
    row.active_weight = weight


cdef inline Vector project_motion(PlanarModel model, const LinkContact* contact, const Motion* motion) noexcept nogil:
    """Return the acceleration with which `motion` separates the links of `contact`."""
    cdef Vector total = broadcast(0.0)
    cdef int i
    for i in range(model.joint_count):
        total = fuse(contact.jacobian[i], motion.joints[i], total)
    return total


cdef bint update_active_rows(
    PlanarModel model, Constraints* constraints, const Motion* motion, bint is_single
) noexcept nogil:
    """Activate the rows that `motion` violates, or with `is_single` change one a lane. Return whether any changed."""
    cdef Vector change = broadcast(0.0)
    cdef Limit* limit
    cdef FloorContact* contact
    cdef LinkContact* link_contact
    cdef Point acceleration
    cdef int i
    for i in range(constraints.limit_count):
        limit = &constraints.limits[i]
        update_row(&limit.row, limit.direction * motion.joints[limit.joint], &change, is_single)
    for i in range(constraints.floor_contact_count):
        contact = &constraints.floor_contacts[i]
        acceleration = shift_motion(motion.bodies[contact.body], contact.offset)
        update_row(&contact.forward, fuse(acceleration.x, contact.friction, acceleration.y), &change, is_single)
        update_row(&contact.backward, fuse(acceleration.x, -contact.friction, acceleration.y), &change, is_single)
        update_row(&contact.normal, acceleration.y, &change, is_single)
    for i in range(constraints.link_contact_count):
        link_contact = &constraints.link_contacts[i]
        update_row(&link_contact.row, project_motion(model, link_contact, motion), &change, is_single)
    return is_any_less(0.0, change)


cdef inline void apply_floor_contact(const FloorContact* contact, BodyState* state) noexcept nogil:
    """Add the active rows of `contact` to the inertia and the force of its body's `state`."""
    cdef Vector forward = contact.forward.active_weight, backward = contact.backward.active_weight
    cdef Vector normal = contact.normal.active_weight, zero = broadcast(0.0)
    cdef double friction = contact.friction
    add_inertia(
        &state.inertia,
        Inertia(
            (forward + backward) * (friction * friction), (forward - backward) * friction, forward + backward + normal,
            Spatial(zero, zero, zero),
        ),
        contact.offset,
    )
    forward *= contact.forward.reference
    backward *= contact.backward.reference
    add_force(
        &state.force,
        Spatial((forward - backward) * friction, fuse(normal, contact.normal.reference, forward + backward), zero),
        contact.offset,
    )


cdef void add_motion(PlanarModel model, Motion* total, const Motion* motion, Vector scale) noexcept nogil:
    """Add `scale` times `motion` to `total`, in place."""
    cdef int i
    for i in range(model.joint_count):
        total.joints[i] = fuse(motion.joints[i], scale, total.joints[i])
    for i in range(model.body_count):
        total.bodies[i].x = fuse(motion.bodies[i].x, scale, total.bodies[i].x)
        total.bodies[i].y = fuse(motion.bodies[i].y, scale, total.bodies[i].y)
        total.bodies[i].angular = fuse(motion.bodies[i].angular, scale, total.bodies[i].angular)


cdef void apply_link_contacts(PlanarModel model, Workspace* work) noexcept nogil:
    """Correct `work.motion` for contacts between links. Each closes a loop, so it is a Sherman-Morrison update."""
    cdef Motion responses[2 * MAX_PAIRS]  # to a unit force, with the earlier contacts applied
    cdef Vector gains[2 * MAX_PAIRS]
    cdef const LinkContact* contacts = work.constraints.link_contacts
    cdef Vector weight, shortfall
    cdef int i, earlier
    for i in range(work.constraints.link_contact_count):
        clear_forces(model, &work.tree)
        memcpy(work.tree.torques, contacts[i].jacobian, sizeof(work.tree.torques))
        solve_tree(model, &work.tree, &responses[i])
        for earlier in range(i):
            shortfall = -project_motion(model, &contacts[earlier], &responses[i])
            add_motion(model, &responses[i], &responses[earlier], gains[earlier] * shortfall)
        weight = contacts[i].row.active_weight
        gains[i] = weight / fuse(weight, project_motion(model, &contacts[i], &responses[i]), 1.0)
        shortfall = contacts[i].row.reference - project_motion(model, &contacts[i], &work.motion)
        add_motion(model, &work.motion, &responses[i], gains[i] * shortfall)


cdef void solve_accelerations(PlanarModel model, Workspace* work) noexcept nogil:
    """Write `work.motion`, from the joints' positions and velocities in `work.tree`."""
    cdef Tree* tree = &work.tree
    cdef Constraints* constraints = &work.constraints
    cdef const Limit* limit
    cdef int i, iteration
    update_bodies(model, tree)
    find_limits(model, tree, constraints)
    find_contacts(model, tree, constraints)
    update_active_rows(model, constraints, &work.motion, False)
    for iteration in range(MAX_ITERATIONS):
        reset_inertias(model, tree)
        for i in range(model.joint_count):
            tree.armatures[i] = broadcast(model.joints[i].armature)
            tree.torques[i] = fuse(
                tree.velocities[i], -model.joints[i].damping,
                fuse(tree.positions[i], -model.joints[i].stiffness, work.motor_torques[i]),
            )
        for i in range(constraints.limit_count):
            limit = &constraints.limits[i]
            tree.armatures[limit.joint] += limit.row.active_weight
            tree.torques[limit.joint] += limit.direction * limit.row.active_weight * limit.row.reference
        for i in range(constraints.floor_contact_count):
            apply_floor_contact(&constraints.floor_contacts[i], &tree.bodies[constraints.floor_contacts[i].body])
        factor_tree(model, tree)
        solve_tree(model, tree, &work.motion)
        if unlikely(constraints.link_contact_count):
            apply_link_contacts(model, work)
        if not update_active_rows(model, constraints, &work.motion, iteration >= BLOCK_ITERATIONS):
            return


cdef void integrate_euler(PlanarModel model, Workspace* work) noexcept nogil:
    """Advance one time step, semi-implicitly. Damping acts at the new velocity, with the same constraint forces."""
    cdef Tree* tree = &work.tree
    cdef Motion correction
    cdef double dt = model.options.time_step
    cdef int i
    solve_accelerations(model, work)
    reset_inertias(model, tree)
    clear_forces(model, tree)
    for i in range(model.joint_count):
        tree.armatures[i] = broadcast(model.joints[i].armature + dt * model.joints[i].damping)
        tree.torques[i] = work.motion.joints[i] * (-dt * model.joints[i].damping)
    factor_tree(model, tree)
    solve_tree(model, tree, &correction)
    for i in range(model.joint_count):
        tree.velocities[i] = fuse(work.motion.joints[i] + correction.joints[i], dt, tree.velocities[i])
        tree.positions[i] = fuse(tree.velocities[i], dt, tree.positions[i])


cdef void integrate_runge_kutta(PlanarModel model, Workspace* work) noexcept nogil:
    """Advance one time step, by the classical method. As in MuJoCo, the bodies and constraints stay at the last stage."""
    cdef Tree* tree = &work.tree
    cdef Vector start[MAX_JOINTS][2]  # a position and a velocity
    cdef Vector end[MAX_JOINTS][2]
    cdef double weight, offset, dt = model.options.time_step
    cdef int i, stage
    for i in range(model.joint_count):
        start[i][0] = tree.positions[i]
        start[i][1] = tree.velocities[i]
    memcpy(end, start, model.joint_count * sizeof(start[0]))
    for stage in range(4):
        solve_accelerations(model, work)
        weight = dt / (3 if 0 < stage < 3 else 6)
        offset = dt if stage == 2 else dt / 2
        for i in range(model.joint_count):
            end[i][0] = fuse(tree.velocities[i], weight, end[i][0])
            end[i][1] = fuse(work.motion.joints[i], weight, end[i][1])
            tree.positions[i] = fuse(tree.velocities[i], offset, start[i][0])
            tree.velocities[i] = fuse(work.motion.joints[i], offset, start[i][1])
    for i in range(model.joint_count):
        tree.positions[i] = end[i][0]
        tree.velocities[i] = end[i][1]


cdef void advance_robots(PlanarModel model, Workspace* work, LaneState* lanes, Py_ssize_t first) noexcept nogil:
    """Apply the actions of WIDTH lanes from `first`, and write their states: the joints' positions, then velocities."""
    cdef Tree* tree = &work.tree
    cdef const Joint* joint
    cdef int i, count = model.joint_count
    # No solution carries over from the last step, so that a step is a function of the state and the action alone.
    memset(&work.motion, 0, sizeof(Motion))
    memset(tree.bodies, 0, sizeof(BodyState))
    memset(tree.angles, 0, sizeof(tree.angles))
    tree.cosines[0] = broadcast(1.0)
    tree.sines[0] = broadcast(0.0)
    tree.bodies[0].applied_force.x = broadcast(model.bodies[0].mass * model.options.gravity[0])
    tree.bodies[0].applied_force.y = broadcast(model.bodies[0].mass * model.options.gravity[1])
    for i in range(count):
        joint = &model.joints[i]
        tree.positions[i] = load_vector(&lanes.state[i][first]) * joint.sign
        tree.velocities[i] = load_vector(&lanes.state[count + i][first]) * joint.sign
        work.motor_torques[i] = broadcast(0.0)
        if joint.motor >= 0:
            work.motor_torques[i] = clamp_vector(load_vector(&lanes.action[joint.motor][first]), model.options.max_action)
            work.motor_torques[i] *= joint.gear * joint.sign
    for i in range(model.options.frame_skip):
        if model.options.is_runge_kutta:
            integrate_runge_kutta(model, work)
        else:
            integrate_euler(model, work)
    for i in range(count):
        store_vector(&lanes.state[i][first], tree.positions[i] * model.joints[i].sign)
        store_vector(&lanes.state[count + i][first], tree.velocities[i] * model.joints[i].sign)
