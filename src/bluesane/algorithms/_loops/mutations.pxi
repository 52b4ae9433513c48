# The mutations of genomes.pyx. Each writes in place, into extra capacity that the caller has allocated.
# `slot_offsets` are the indices of slot 0 as a link's source and as its target.

cdef struct Offsets:
    Py_ssize_t source, target


def perturb_weights(
    rng, genomes, const Py_ssize_t[::1] rows not None, double scale, double redraw_rate, double redraw_scale
):
    """Add normal noise of `scale` to each weight at `rows`, or at `redraw_rate` redraw it with `redraw_scale`."""
    cdef GenomeView view = view_genomes(genomes)
    cdef Py_ssize_t index, i, count = 0
    cdef Genome genome
    for index in range(rows.shape[0]):
        count += view.get(rows[index]).link_count
    cdef const double[::1] normals = rng.standard_normal(count)
    cdef const double* noise = &normals[0] if count else NULL
    cdef BitGenerator* bits = get_bit_generator(rng)
    for index in range(rows.shape[0]):
        genome = view.get(rows[index])
        for i in range(genome.link_count):
            if draw_uniform(bits) < redraw_rate:
                genome.weights[i] = redraw_scale * noise[i]
            else:
                genome.weights[i] += scale * noise[i]
        noise += genome.link_count


def choose_splits(rng, genomes, const Py_ssize_t[::1] rows not None, Py_ssize_t bias_source, slot_offsets):
    """Draw an enabled link that does not start at `bias_source`, and a slot between its ends, for each of `rows`.

    Returns:
        [row | link index | slot | innovation number, split], without the rows that have no such link.
    """
    cdef GenomeView view = view_genomes(genomes)
    cdef Offsets offsets = Offsets(slot_offsets[0], slot_offsets[1])
    result = np.empty((4, rows.shape[0]), np.intp)
    cdef Py_ssize_t[:, ::1] splits = result
    cdef Py_ssize_t[::1] candidates = np.empty(view.link_capacity + 1, np.intp)
    cdef BitGenerator* bits = get_bit_generator(rng)
    cdef Py_ssize_t index, i, candidate_count, earliest, latest, count = 0
    cdef Genome genome
    cdef Link link
    for index in range(rows.shape[0]):
        genome, candidate_count = view.get(rows[index]), 0
        for i in range(genome.link_count):
            candidates[candidate_count] = i
            candidate_count += genome.links[i].enabled != 0 and genome.links[i].source != bias_source
        if candidate_count:
            splits[0, count], splits[1, count] = rows[index], candidates[draw_index(bits, candidate_count)]
            count += 1
    for index in range(count):
        genome = view.get(splits[0, index])
        link = genome.links[splits[1, index]]
        earliest = 0 if link.delayed else max(link.source - offsets.source + 1, 0)
        latest = genome.node_count if link.target < offsets.target else link.target - offsets.target
        splits[2, index], splits[3, index] = earliest + draw_index(bits, latest + 1 - earliest), link.innovation
    return result[:, :count]


def split_links(
    genomes, const Py_ssize_t[:, :] splits not None, const Py_ssize_t[::1] numbers not None, slot_offsets
):
    """Disable each link of `splits`, and add a node and its two links, numbered from `numbers[split]` upward."""
    cdef GenomeView view = view_genomes(genomes)
    cdef Offsets offsets = Offsets(slot_offsets[0], slot_offsets[1])
    check_lengths(4, splits.shape[0])
    check_lengths(splits.shape[1], numbers.shape[0])
    cdef Py_ssize_t index, i, slot, end
    cdef Genome genome
    cdef Link link
    for index in range(splits.shape[1]):
        genome, i, slot = view.get(splits[0, index], 2, 1), splits[1, index], splits[2, index]
        check_index("link index", i, genome.link_count)
        insert_node(genome, slot, numbers[index], offsets)
        link, end = genome.links[i], genome.link_count
        genome.links[i].enabled = False
        genome.links[end] = Link(numbers[index] + 1, link.source, offsets.target + slot, link.delayed, True)
        genome.links[end + 1] = Link(numbers[index] + 2, offsets.source + slot, link.target, False, True)
        genome.weights[end], genome.weights[end + 1] = 1, genome.weights[i]


cdef int insert_node(Genome genome, Py_ssize_t slot, Py_ssize_t number, Offsets offsets) except -1:
    check_index("slot", slot, genome.node_count + 1)
    memmove(genome.nodes + slot + 1, genome.nodes + slot, (genome.node_count - slot) * sizeof(Py_ssize_t))
    genome.nodes[slot] = number
    shift_slots(genome, slot, offsets, 1)
    return 0


cdef void shift_slots(Genome genome, Py_ssize_t slot, Offsets offsets, Py_ssize_t step) noexcept:
    cdef Py_ssize_t i
    for i in range(genome.link_count):
        genome.links[i].source += step * (genome.links[i].source >= offsets.source + slot)
        genome.links[i].target += step * (genome.links[i].target >= offsets.target + slot)


def choose_links(
    rng, genomes, const Py_ssize_t[::1] rows not None, const Py_ssize_t[:, :, ::1] table not None, slot_offsets,
    Py_ssize_t id_limit,
):
    """Draw a link that each genome at `rows` lacks, and for which table[delayed, source, target] is not negative.

    Returns:
        The rows that lack any, and their links as [row, field]. In place of an innovation number is a key, which is
        equal for links between the same nodes. Node ids must be below `id_limit`.
    """
    cdef GenomeView view = view_genomes(genomes)
    cdef Offsets offsets = Offsets(slot_offsets[0], slot_offsets[1])
    chosen_rows, links = np.empty(rows.shape[0], np.intp), np.empty((rows.shape[0], FIELD_COUNT), np.intp)
    cdef Py_ssize_t[::1] owners = chosen_rows
    cdef Py_ssize_t[:, ::1] fields = links
    cdef Py_ssize_t size = table.shape[0] * table.shape[1] * table.shape[2]
    cdef bytearray flags = bytearray(size), buffer = bytearray((size + 1) * sizeof(Py_ssize_t))
    cdef char* is_present = flags
    cdef Py_ssize_t* candidates = <Py_ssize_t*><char*>buffer
    cdef BitGenerator* bits = get_bit_generator(rng)
    cdef Py_ssize_t index, i, delayed, source, target, candidate_count, count = 0
    cdef size_t key  # unsigned, since a damaged genome's node ids may overflow it
    cdef Genome genome
    for index in range(rows.shape[0]):
        genome, candidate_count = view.get(rows[index]), 0
        memset(is_present, 0, size)
        for i in range(genome.link_count):
            is_present[locate_link(genome.links + i, table.shape)] = True
        for delayed in range(table.shape[0]):
            for source in range(min(offsets.source + genome.node_count, table.shape[1])):
                for target in range(min(offsets.target + genome.node_count, table.shape[2])):
                    candidates[candidate_count] = i = (delayed * table.shape[1] + source) * table.shape[2] + target
                    candidate_count += (table[delayed, source, target] >= 0) & (not is_present[i])
        if not candidate_count:
            continue
        i = candidates[draw_index(bits, candidate_count)]
        i, target = i // table.shape[2], i % table.shape[2]
        delayed, source = i // table.shape[1], i % table.shape[1]
        key = <size_t>get_node_id(genome, source, offsets.source) * (<size_t>id_limit + offsets.target)
        key += get_node_id(genome, target, offsets.target)
        owners[count] = rows[index]
        (<Link*>&fields[count, 0])[0] = Link(<Py_ssize_t>(2 * key + delayed), source, target, delayed, True)
        count += 1
    return chosen_rows[:count], links[:count]


cdef inline Py_ssize_t get_node_id(Genome genome, Py_ssize_t end, Py_ssize_t offset) noexcept:
    """Return the id of a link's `end`, which does not depend on its slot."""
    return offset + genome.nodes[end - offset] if end >= offset else end


def append_links(
    genomes, const Py_ssize_t[::1] rows not None, const Py_ssize_t[:, ::1] links not None,
    const double[::1] weights not None,
):
    """Append links[index, field] with weights[index] to the genome at rows[index]."""
    cdef GenomeView view = view_genomes(genomes)
    check_lengths(rows.shape[0], links.shape[0])
    check_lengths(rows.shape[0], weights.shape[0])
    check_lengths(FIELD_COUNT, links.shape[1])
    cdef Py_ssize_t index
    cdef Genome genome
    for index in range(rows.shape[0]):
        genome = view.get(rows[index], 1)
        memcpy(genome.links + genome.link_count, &links[index, 0], sizeof(Link))
        genome.weights[genome.link_count] = weights[index]


def delete_links(genomes, const Py_ssize_t[::1] rows not None, const Py_ssize_t[::1] indices not None):
    """Delete the link at indices[index] from the genome at rows[index]."""
    cdef GenomeView view = view_genomes(genomes)
    check_lengths(rows.shape[0], indices.shape[0])
    cdef Py_ssize_t index
    cdef Genome genome
    for index in range(rows.shape[0]):
        genome = view.get(rows[index])
        check_index("link index", indices[index], genome.link_count)
        delete_link(&genome, indices[index])


cdef void delete_link(Genome* genome, Py_ssize_t index) noexcept:
    genome.link_count -= 1
    memmove(genome.links + index, genome.links + index + 1, (genome.link_count - index) * sizeof(Link))
    memmove(genome.weights + index, genome.weights + index + 1, (genome.link_count - index) * sizeof(double))
    pad_genome(genome[0], genome.link_count + 1, 0)


def delete_nodes(genomes, const Py_ssize_t[::1] rows not None, const Py_ssize_t[::1] slots not None, slot_offsets):
    """Delete the node at slots[index], with its links, from the genome at rows[index]."""
    cdef GenomeView view = view_genomes(genomes)
    cdef Offsets offsets = Offsets(slot_offsets[0], slot_offsets[1])
    check_lengths(rows.shape[0], slots.shape[0])
    cdef Py_ssize_t index, i, slot
    cdef Genome genome
    for index in range(rows.shape[0]):
        genome, slot = view.get(rows[index]), slots[index]
        check_index("slot", slot, genome.node_count)
        for i in reversed(range(genome.link_count)):
            if genome.links[i].source == offsets.source + slot or genome.links[i].target == offsets.target + slot:
                delete_link(&genome, i)
        shift_slots(genome, slot, offsets, -1)
        memmove(genome.nodes + slot, genome.nodes + slot + 1, (genome.node_count - 1 - slot) * sizeof(Py_ssize_t))
        genome.nodes[genome.node_count - 1] = ABSENT
