import itertools

import numpy as np
import pytest
import reference

import bluesane as bs

pytestmark = pytest.mark.parametrize(("bias", "recurrent"), list(itertools.product([False, True], repeat=2)))


def compute_outputs(form, rows, inputs):
    return list(map(reference.Network(bs.Networks.from_rows(form, rows), 0), inputs))


def test_blocks_cover_row_in_order(bias, recurrent):
    form = bs.Form(3, 2, "tanh", bias, recurrent)
    columns = list(range(form.row_length(4)))
    blocks = [columns[block] for block in (form.input_block, form.bias_block, form.recurrent_block, form.output_block)]
    assert list(map(len, blocks)) == [3, bias, 4 * recurrent, 2]
    assert list(itertools.chain(*blocks)) == columns


def test_remove_slot_matches_silence_and_undoes_insert_slot(bias, recurrent, rng):
    form, inputs = bs.Form(3, 2, "logistic", bias, recurrent), rng.normal(size=(5, 3))
    rows = rng.normal(size=(1, 4, form.row_length(4)))
    for slot in range(4):
        silenced = compute_outputs(form, form.silence(rows, np.arange(4) == slot), inputs)
        np.testing.assert_allclose(silenced, compute_outputs(form, form.remove_slot(rows, slot), inputs), rtol=1e-13)
    grown = form.insert_slot(rows, rng.normal(size=(1, form.row_length(5))), 0.5)
    assert not np.allclose(compute_outputs(form, grown, inputs), compute_outputs(form, rows, inputs))
    assert form.remove_slot(grown, 4).tolist() == rows.tolist()
