from bluesane._util.arrays import FloatArray, IndexArray

def compute_slot_effects(teams: IndexArray, merits: FloatArray, neurons: int) -> FloatArray: ...
def sample_linked_members(
    teams: IndexArray,
    forced: IndexArray,
    archived: IndexArray,
    merits: FloatArray,
    slots: IndexArray,
    draws: FloatArray,
    linkage: float,
) -> None: ...
