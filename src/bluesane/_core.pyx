"""The compiled kernel. Every entry point validates array shapes before it accesses memory.

Docstrings give a pointer's shape as name[rows][columns], and say which arguments are written; all others are only read.
Arrays of lanes are processed up to a multiple of GROUP. A `_specialized` function is inlined with constant arguments.
"""

include "_kernel/math.pxi"
include "_kernel/memory.pxi"
include "_kernel/vector.pxi"
include "_kernel/network.pxi"
include "_kernel/sums.pxi"
include "_kernel/lanes.pxi"
include "_kernel/single_network.pxi"
include "_kernel/moments.pxi"
include "_kernel/activator.pxi"
include "_kernel/rollout.pxi"
include "_kernel/simulators/cartpole.pxi"
include "_kernel/simulators/plugin.pxi"
include "_kernel/simulators/classic/pcg64.pxi"
include "_kernel/simulators/classic/base.pxi"
include "_kernel/simulators/classic/cartpole.pxi"
include "_kernel/simulators/classic/acrobot.pxi"
include "_kernel/simulators/classic/mountain_car.pxi"
include "_kernel/simulators/classic/pendulum.pxi"
include "_kernel/simulators/planar/model.pxi"
include "_kernel/simulators/planar/tree.pxi"
include "_kernel/simulators/planar/constraints.pxi"
include "_kernel/simulators/planar/solver.pxi"
include "_kernel/simulators/planar/tasks.pxi"
