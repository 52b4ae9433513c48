# Finds the joint limits and contacts of WIDTH robots, as rows of MuJoCo's soft constraint model.
#
# A row whose acceleration is below its `reference` pushes with `weight` times the shortfall. A row is listed if any
# lane violates it. In the other lanes its weight is 0, so that it adds exact zeros, and no lane affects another.

cdef struct Row:
    Vector weight
    Vector reference
    Vector active_weight  # `weight` where the solver takes the row to push, and 0 elsewhere

cdef struct Limit:
    Row row
    Vector direction  # 1 at the lower limit, and -1 at the upper
    int joint

cdef struct FloorContact:
    # The edges of the friction pyramid. The two that leave the plane are one row here, of twice the weight.
    Row forward
    Row backward
    Row normal
    Point offset  # from the body's hinge
    double friction
    int body

cdef struct LinkContact:  # without friction
    Row row
    Vector jacobian[MAX_JOINTS]

cdef struct Constraints:
    Limit limits[MAX_JOINTS]
    FloorContact floor_contacts[2 * MAX_CAPSULES]
    LinkContact link_contacts[2 * MAX_PAIRS]
    int limit_count
    int floor_contact_count
    int link_contact_count


cdef inline Row make_row(const Softness* softness, Vector distance, Vector speed, double inverse_mass) noexcept nogil:
    """Return the row of a constraint at `distance`, which is negative if violated, that separates at `speed`."""
    cdef Vector depth = distance * -softness.inverse_width
    cdef Vector rest = select_less(depth, 1.0, 1.0 - depth, 0.0)
    cdef Vector ramp = select_less(depth, 0.5, 2.0 * depth * depth, fuse(-2.0 * rest, rest, 1.0))
    cdef Vector impedance = fuse(ramp, softness.max_impedance - softness.min_impedance, softness.min_impedance)
    return Row(
        select_less(distance, 0.0, impedance / fuse(impedance, -inverse_mass, inverse_mass), 0.0),
        fuse(impedance * distance, -softness.stiffness, speed * -softness.damping),
        broadcast(0.0),
    )


cdef void find_limits(PlanarModel model, const Tree* tree, Constraints* constraints) noexcept nogil:
    cdef const Joint* joint
    cdef Limit* limit = constraints.limits
    cdef Vector above, below, distance
    cdef int i
    for i in range(model.joint_count):
        joint = &model.joints[i]
        if not joint.is_limited:
            continue
        above = tree.positions[i] - joint.lower
        below = joint.upper - tree.positions[i]
        distance = select_less(above, below, above, below)
        if is_any_less(distance, 0.0):
            limit.joint = i
            limit.direction = select_less(above, below, 1.0, -1.0)
            limit.row = make_row(
                &model.options.limit_softness, distance, limit.direction * tree.velocities[i], joint.inverse_mass
            )
            limit += 1
    constraints.limit_count = limit - constraints.limits


cdef void find_contacts(PlanarModel model, const Tree* tree, Constraints* constraints) noexcept nogil:
    """List the contacts of the capsules' ends with the floor, at y = 0, and of the model's pairs with each other."""
    cdef Point centers[MAX_CAPSULES]  # from their bodies' hinges
    cdef Point axes[MAX_CAPSULES]
    cdef const Capsule* capsule
    cdef Vector height, reach
    cdef int i, side
    constraints.floor_contact_count = constraints.link_contact_count = 0
    for i in range(model.capsule_count):
        capsule = &model.capsules[i]
        centers[i] = rotate_to_world(tree, capsule.body, capsule.center)
        axes[i] = rotate_to_world(tree, capsule.body, capsule.axis)
        height = tree.bodies[capsule.body].position.y + centers[i].y - capsule.radius
        for side in range(2):
            reach = broadcast(capsule.half_length if side else -capsule.half_length)
            if is_any_less(fuse(axes[i].y, reach, height), model.options.contact_margin):
                add_floor_contact(
                    model, tree, constraints, capsule, fuse(axes[i].x, reach, centers[i].x), fuse(axes[i].y, reach, height)
                )
    for i in range(model.pair_count):
        collide_capsules(model, tree, constraints, model.pairs[i], centers, axes)


cdef inline void add_floor_contact(
    PlanarModel model, const Tree* tree, Constraints* constraints, const Capsule* capsule, Vector x, Vector height
) noexcept nogil:
    """List the contact of a capsule's end, `x` from its body's hinge, whose lowest point is at `height`."""
    cdef FloorContact* contact = &constraints.floor_contacts[constraints.floor_contact_count]
    cdef const BodyState* state = &tree.bodies[capsule.body]
    cdef const Softness* softness = &model.options.contact_softness
    cdef double squared = capsule.friction * capsule.friction
    constraints.floor_contact_count += 1
    contact.body = capsule.body
    contact.friction = capsule.friction
    contact.offset = Point(x, fuse(height, 0.5, -state.position.y))  # midway between the two surfaces
    cdef Point velocity = shift_motion(state.velocity, contact.offset)
    cdef Row row = make_row(
        softness, height - model.options.contact_margin, velocity.y, 2 * squared * (1 + squared) * capsule.inverse_mass
    )
    cdef Vector slip = velocity.x * (capsule.friction * softness.damping)
    contact.forward = Row(row.weight, row.reference - slip, row.active_weight)
    contact.backward = Row(row.weight, row.reference + slip, row.active_weight)
    contact.normal = Row(2.0 * row.weight, row.reference, row.active_weight)


cdef inline Vector compute_dot(Point a, Point b) noexcept nogil:
    return fuse(a.x, b.x, a.y * b.y)


cdef inline Point add_scaled(Point start, Point direction, Vector scale) noexcept nogil:
    return Point(fuse(direction.x, scale, start.x), fuse(direction.y, scale, start.y))


cdef inline void collide_capsules(
    PlanarModel model, const Tree* tree, Constraints* constraints, const int* pair, const Point* centers, const Point* axes
) noexcept nogil:
    """List the contact of the capsules pair[2], at the nearest points of their axes, if they touch in any lane.

    As in MuJoCo, axes within 1e-4 rad of parallel have two contacts: one at each end of their overlap.
    """
    cdef const Capsule* upper = &model.capsules[pair[0]]
    cdef const Capsule* lower = &model.capsules[pair[1]]
    cdef Point upper_axis = axes[pair[0]], lower_axis = axes[pair[1]]
    cdef Point upper_center = add_scaled(tree.bodies[upper.body].position, centers[pair[0]], broadcast(1.0))
    cdef Point lower_center = add_scaled(tree.bodies[lower.body].position, centers[pair[1]], broadcast(1.0))
    cdef Point gap = Point(lower_center.x - upper_center.x, lower_center.y - upper_center.y)
    cdef double reach = upper.radius + lower.radius + model.options.contact_margin
    cdef Vector cosine = compute_dot(upper_axis, lower_axis), upper_gap = compute_dot(gap, upper_axis)
    # The upper axis usually separates them. The tolerance keeps this test's rounding from deciding a contact.
    if not is_any_less(
        fuse(compute_absolute(cosine), -lower.half_length, compute_absolute(upper_gap)), upper.half_length + reach + 1e-9
    ):
        return
    cdef Vector lower_gap = compute_dot(gap, lower_axis), squared_sine = fuse(-cosine, cosine, 1.0)
    cdef Vector along_lower, along_upper, unclamped, distance
    cdef Point normal
    cdef int side
    for side in range(1 + is_any_less(squared_sine, 1e-8)):
        along_lower = select_less(
            squared_sine, 1e-8, lower.half_length if side else -lower.half_length,
            clamp_vector(fuse(cosine, upper_gap, -lower_gap) / squared_sine, lower.half_length),
        )
        unclamped = fuse(cosine, along_lower, upper_gap)
        along_upper = clamp_vector(unclamped, upper.half_length)
        along_lower = select_less(
            upper.half_length, compute_absolute(unclamped),
            clamp_vector(fuse(cosine, along_upper, -lower_gap), lower.half_length), along_lower,
        )
        normal = add_scaled(add_scaled(gap, lower_axis, along_lower), upper_axis, -along_upper)
        distance = compute_square_root(compute_dot(normal, normal))
        if side:
            distance = select_less(squared_sine, 1e-8, distance, reach)
        if is_any_less(distance, reach):
            add_link_contact(
                model, tree, constraints, upper, lower, add_scaled(lower_center, lower_axis, along_lower), normal, distance,
                reach,
            )


cdef inline void add_link_contact(
    PlanarModel model, const Tree* tree, Constraints* constraints, const Capsule* upper, const Capsule* lower, Point point,
    Point normal, Vector distance, double reach,
) noexcept nogil:
    """List a contact at `point` on the axis of `lower`. `normal` leads there from the axis of `upper`, over `distance`."""
    cdef LinkContact* contact = &constraints.link_contacts[constraints.link_contact_count]
    # Axes that cross have their normal out of the plane, so it moves no joint.
    cdef Vector scale = select_less(distance, 1e-12, 0.0, broadcast(1.0) / distance), speed = broadcast(0.0)
    cdef Point arm
    cdef int joint, body = lower.body
    constraints.link_contact_count += 1
    memset(contact.jacobian, 0, sizeof(contact.jacobian))
    while body > upper.body:
        joint = model.get_hinge(body)
        arm = add_scaled(point, tree.bodies[body].position, broadcast(-1.0))
        contact.jacobian[joint] = compute_moment(arm, normal.x, normal.y, broadcast(0.0)) * scale
        speed = fuse(contact.jacobian[joint], tree.velocities[joint], speed)
        body = model.bodies[body].parent
    contact.row = make_row(
        &model.options.contact_softness, distance - reach, speed, upper.inverse_mass + lower.inverse_mass
    )
