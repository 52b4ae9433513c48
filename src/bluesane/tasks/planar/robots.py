"""The physical constants of the robots.

They are those of the MJCF files in Gymnasium 1.4 (Farama Foundation, MIT license), under gymnasium/envs/mujoco/assets,
as MuJoCo 4.2 reads them. A capsule's friction is the larger of its own and the floor's.
"""

import math

from bluesane.tasks.planar.model import Capsule, Impedance, Joint, Link, Robot


def _define_leg(
    suffix: str, first_index: int, foot: Capsule, friction: float, armature: float, damping: float, gear: float
) -> tuple[Link, ...]:
    """Return a thigh on the torso, a shin and a `foot`. The thigh is the link with `first_index`."""

    def define_joint(name: str, low: float, high: float) -> Joint:
        return Joint(name + suffix, 1, (math.radians(low), math.radians(high)), armature, damping, gear=gear)

    return (
        Link(define_joint("thigh", -150, 0), 1, -0.2j, (Capsule(0, -0.45j, 0.05, friction),)),
        Link(define_joint("leg", -150, 0), first_index, -0.45j, (Capsule(0, -0.5j, 0.04, friction),)),
        Link(define_joint("foot", -45, 45), first_index + 1, -0.5j, (foot,)),
    )


_UPRIGHT_SLIDES = Joint("x"), Joint("z", rest_position=1.25)

HOPPER = Robot(
    slides=_UPRIGHT_SLIDES,
    links=(
        Link(Joint("torso", -1), 0, 0, (Capsule(0.2j, -0.2j, 0.05, 1.0),)),
        *_define_leg("", 2, Capsule(-0.13, 0.26, 0.06, 2.0), friction=1.0, armature=1.0, damping=1.0, gear=200),
    ),
    time_step=0.002,
    frame_skip=4,
    has_floor=True,
    contact_margin=0.002,  # the sum of the two geoms' margins
    contact_impedance=Impedance(0.8, 0.8, 0.01),
    colliding_pairs=((0, 2), (0, 3), (1, 3)),  # all but those joined by a hinge
)

_WALKER_FOOT = Capsule(0, 0.2, 0.06, 1.9)

WALKER = Robot(
    slides=_UPRIGHT_SLIDES,
    links=(
        Link(Joint("torso", -1), 0, 0, (Capsule(0.2j, -0.2j, 0.05, 0.9),)),
        *_define_leg("", 2, _WALKER_FOOT, friction=0.9, armature=0.01, damping=0.1, gear=100),
        *_define_leg("_left", 5, _WALKER_FOOT, friction=0.9, armature=0.01, damping=0.1, gear=100),
    ),
    time_step=0.002,
    frame_skip=4,
    has_floor=True,
)


def _define_cheetah_capsule(center: complex, tilt: float, half_length: float) -> Capsule:
    """Return a capsule whose axis is `tilt` clockwise from the vertical."""
    reach = half_length * complex(math.sin(tilt), math.cos(tilt))
    return Capsule(center - reach, center + reach, 0.046, 0.4)


_CHEETAH_TORSO = Capsule(-0.5, 0.5, 0.046, 0.4), _define_cheetah_capsule(0.6 + 0.1j, 0.87, 0.15)
_CHEETAH_LEGS = (
    # name, parent, hinge, limits, damping, stiffness, gear, and the capsule's center, tilt and half length
    ("back_thigh", 1, -0.5, (-0.52, 1.05), 6.0, 240, 120, (0.1 - 0.13j, -3.8, 0.145)),
    ("back_shin", 2, 0.16 - 0.25j, (-0.785, 0.785), 4.5, 180, 90, (-0.14 - 0.07j, -2.03, 0.15)),
    ("back_foot", 3, -0.28 - 0.14j, (-0.4, 0.785), 3.0, 120, 60, (0.03 - 0.097j, -0.27, 0.094)),
    ("front_thigh", 1, 0.5, (-1.0, 0.7), 4.5, 180, 120, (-0.07 - 0.12j, 0.52, 0.133)),
    ("front_shin", 5, -0.14 - 0.24j, (-1.2, 0.87), 3.0, 120, 60, (0.065 - 0.09j, -0.6, 0.106)),
    ("front_foot", 6, 0.13 - 0.18j, (-0.5, 0.5), 1.5, 60, 30, (0.045 - 0.07j, -0.6, 0.07)),
)

HALF_CHEETAH = Robot(
    slides=(Joint("x"), Joint("z")),
    links=(
        Link(Joint("torso", -1), 0, 0.7j, _CHEETAH_TORSO),
        *(
            Link(
                Joint(name, -1, limits, 0.1, damping, stiffness, gear),
                parent,
                hinge,
                (_define_cheetah_capsule(*shape),),
            )
            for name, parent, hinge, limits, damping, stiffness, gear, shape in _CHEETAH_LEGS
        ),
    ),
    time_step=0.01,
    frame_skip=5,
    is_runge_kutta=False,
    total_mass=14.0,
    has_floor=True,
    contact_impedance=Impedance(0.0, 0.8, 0.01),
    limit_impedance=Impedance(0.0, 0.8, 0.03),
)

_SWIMMER_LIMITS = math.radians(-100), math.radians(100)

SWIMMER = Robot(
    slides=(Joint("x", armature=0.1), Joint("y", armature=0.1)),
    links=(
        Link(Joint("front", armature=0.1), 0, 0, (Capsule(1.5, 0.5, 0.1),)),
        Link(Joint("middle", 1, _SWIMMER_LIMITS, armature=0.1, gear=150), 1, 0.5, (Capsule(0, -1, 0.1),)),
        Link(Joint("back", 1, _SWIMMER_LIMITS, armature=0.1, gear=150), 2, -1, (Capsule(0, -1, 0.1),)),
    ),
    time_step=0.01,
    frame_skip=4,
    gravity=0,  # it is across the plane
    fluid_density=4000.0,
    fluid_viscosity=0.1,
)

_CART = (Capsule(-0.1, 0.1, 0.1),)

INVERTED_PENDULUM = Robot(
    slides=(Joint("x", 1, (-1, 1), damping=1.0, gear=100),),
    links=(
        Link(Joint("theta", -1, (-math.pi / 2, math.pi / 2), damping=1.0), 0, 0, (Capsule(0, 0.001 + 0.6j, 0.049),)),
    ),
    time_step=0.02,
    frame_skip=2,
    base_capsules=_CART,
    max_action=3.0,
)

INVERTED_DOUBLE_PENDULUM = Robot(
    slides=(Joint("x", 1, (-1, 1), damping=0.05, gear=500, margin=0.01),),
    links=(
        Link(Joint("theta1", -1, damping=0.05), 0, 0, (Capsule(0, 0.6j, 0.045),)),
        Link(Joint("theta2", -1, damping=0.05), 1, 0.6j, (Capsule(0, 0.6j, 0.045),)),
    ),
    time_step=0.01,
    frame_skip=5,
    base_capsules=_CART,
    gravity=1e-5 - 9.81j,
)
