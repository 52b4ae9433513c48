"""The description of a planar robot, and the constants that MuJoCo's model derives from it.

Units are SI. A point is a complex number, whose real part is forward. It is relative to a hinge, with all angles 0.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from bluesane._backend import core
from bluesane._util.arrays import FloatArray

TIME_CONSTANT = 0.02  # of every constraint, which is critically damped: MuJoCo's default solref
MIN_IMPEDANCE = 1e-4


class Impedance(NamedTuple):
    """MuJoCo's solimp: a constraint's impedance rises from `low` to `high` as its penetration reaches `width`."""

    low: float = 0.9
    high: float = 0.95
    width: float = 0.001


class Capsule(NamedTuple):
    start: complex
    end: complex
    radius: float
    friction: float = 1.0  # with the floor

    @property
    def center(self) -> complex:
        return (self.start + self.end) / 2

    @property
    def length(self) -> float:
        return abs(self.end - self.start)


class Joint(NamedTuple):
    name: str
    sign: int = 1  # -1 if the angle is measured clockwise
    limits: tuple[float, float] | None = None
    armature: float = 0.0
    damping: float = 0.0
    stiffness: float = 0.0
    gear: float = 0.0  # the torque for an action of 1; 0 without a motor
    margin: float = 0.0  # a limit starts to act this far before it is reached
    rest_position: float = 0.0


class Link(NamedTuple):
    joint: Joint
    parent: int  # 0 is the base, and the links count from 1
    hinge: complex  # from the parent's hinge
    capsules: tuple[Capsule, ...]


class Robot(NamedTuple):
    """A tree of `links` on a base that has one or two `slides`. Actions are in the order of the joints with a gear."""

    slides: tuple[Joint, ...]
    links: tuple[Link, ...]
    time_step: float
    frame_skip: int
    is_runge_kutta: bool = True
    base_capsules: tuple[Capsule, ...] = ()
    gravity: complex = -9.81j
    max_action: float = 1.0
    total_mass: float | None = None  # by default the capsules have the density of water
    has_floor: bool = False
    contact_margin: float = 0.0
    contact_impedance: Impedance = Impedance()
    limit_impedance: Impedance = Impedance()
    colliding_pairs: tuple[tuple[int, int], ...] = ()  # indices among all the links' capsules, the ancestor's first
    fluid_density: float = 0.0
    fluid_viscosity: float = 0.0

    @property
    def joints(self) -> tuple[Joint, ...]:
        return (*self.slides, *(link.joint for link in self.links))


class MassProperties(NamedTuple):
    mass: float
    center: complex
    inertia: float  # about the center


def compute_poses(robot: Robot, positions: FloatArray) -> list[tuple[complex, complex]]:
    """Return the hinge and the rotation of the base and of each link, given the joints' `positions`."""
    slide_count = len(robot.slides)
    poses = [(complex(*positions[:slide_count]), 1 + 0j)]
    for link, angle in zip(robot.links, positions[slide_count:], strict=False):
        hinge, rotation = poses[link.parent]
        poses.append((hinge + rotation * link.hinge, rotation * np.exp(1j * link.joint.sign * angle)))
    return poses


@functools.cache
def compile_robot(robot: Robot) -> core.PlanarModel:
    """Return the kernel's model of `robot`."""
    density = 1000.0
    body_capsules = [robot.base_capsules, *(link.capsules for link in robot.links)]
    if robot.total_mass:
        density = robot.total_mass / sum(_combine_capsules(capsules, 1.0).mass for capsules in body_capsules)
    masses = [_combine_capsules(capsules, density) for capsules in body_capsules]
    joint_inverse_masses, body_inverse_masses = _compute_inverse_masses(robot, masses)
    options = {
        "slide_count": len(robot.slides),
        "frame_skip": robot.frame_skip,
        "time_step": robot.time_step,
        "is_runge_kutta": robot.is_runge_kutta,
        "has_fluid": bool(robot.fluid_density or robot.fluid_viscosity),
        "gravity": _split_point(robot.gravity),
        "max_action": robot.max_action,
        "contact_margin": robot.contact_margin,
        "contact_softness": _describe_softness(robot.contact_impedance, robot.time_step),
        "limit_softness": _describe_softness(robot.limit_impedance, robot.time_step),
    }
    bodies = [
        {
            "parent": robot.links[index - 1].parent if index else 0,
            "hinge": _split_point(robot.links[index - 1].hinge if index else 0),
            "center": _split_point(center),
            "mass": mass,
            "inertia": inertia + mass * abs(center) ** 2,
            **_describe_drag(robot, body_capsules[index]),
        }
        for index, (mass, center, inertia) in enumerate(masses)
    ]
    motors = [joint for joint in robot.joints if joint.gear]
    joints = [
        _describe_joint(joint) | {"inverse_mass": inverse_mass, "motor": motors.index(joint) if joint.gear else -1}
        for joint, inverse_mass in zip(robot.joints, joint_inverse_masses, strict=True)
    ]
    capsules = [
        _describe_capsule(capsule) | {"body": body, "inverse_mass": body_inverse_masses[body]}
        for body, link in enumerate(robot.links if robot.has_floor else (), 1)
        for capsule in link.capsules
    ]
    return core.PlanarModel(options, bodies, joints, capsules, list(robot.colliding_pairs))


def _split_point(point: complex) -> tuple[float, float]:
    return point.real, point.imag


def _measure_capsule(capsule: Capsule) -> tuple[float, float, float]:
    """Return its volume, and its moments of inertia at unit density: about its axis, and across it."""
    radius, length = capsule.radius, capsule.length
    cylinder = math.pi * radius**2 * length
    sphere = 4 / 3 * math.pi * radius**3
    axial = (cylinder / 2 + 0.4 * sphere) * radius**2
    transverse = cylinder * (radius**2 / 4 + length**2 / 12)
    transverse += sphere * (0.4 * radius**2 + length**2 / 4 + 3 / 8 * length * radius)
    return cylinder + sphere, axial, transverse


def _combine_capsules(capsules: tuple[Capsule, ...], density: float) -> MassProperties:
    if not capsules:
        return MassProperties(0.0, 0j, 0.0)
    masses, _, inertias = density * np.transpose([_measure_capsule(capsule) for capsule in capsules])
    centers = np.array([capsule.center for capsule in capsules])
    center = complex((masses * centers).sum()) / float(masses.sum())
    offsets = centers - center
    return MassProperties(masses.sum(), center, (inertias + masses * (offsets.real**2 + offsets.imag**2)).sum())


def _compute_inverse_masses(robot: Robot, masses: list[MassProperties]) -> tuple[FloatArray, FloatArray]:
    """Return MuJoCo's dof_invweight0 and body_invweight0: the mobility of each joint and center of mass, at rest."""
    slide_count = len(robot.slides)
    joint_count = len(robot.joints)
    hinges = np.array([hinge for hinge, _ in compute_poses(robot, np.zeros(joint_count))])
    angular = np.zeros((len(masses), joint_count))  # the Jacobians, as [body, joint]
    for body, link in enumerate(robot.links, 1):
        angular[body] = angular[link.parent]
        angular[body, slide_count + body - 1] = 1
    mass, centers, inertia = map(np.array, zip(*masses, strict=True))
    linear = np.zeros(angular.shape, complex)
    linear[:, :slide_count] = (1, 1j)[:slide_count]
    linear[:, slide_count:] = 1j * angular[:, slide_count:] * np.subtract.outer(hinges + centers, hinges[1:])
    # These avoid BLAS and LAPACK, whose rounding depends on the processor.
    matrix = np.diag([joint.armature for joint in robot.joints])
    for weights, jacobian in ((mass, linear.real), (mass, linear.imag), (inertia, angular)):
        matrix += (weights[:, None, None] * jacobian[:, :, None] * jacobian[:, None, :]).sum(axis=0)
    inverse = _invert_matrix(matrix)
    traces = [(part[:, :, None] * inverse * part[:, None, :]).sum(axis=(1, 2)) for part in (linear.real, linear.imag)]
    return inverse.diagonal(), (traces[0] + traces[1]) / 3  # the mean over three axes, of which one cannot move


def _invert_matrix(matrix: FloatArray) -> FloatArray:
    """Invert a positive definite matrix, by Gauss-Jordan elimination."""
    rows = np.hstack([matrix, np.eye(len(matrix))])
    for index in range(len(matrix)):
        pivot_row = rows[index] / rows[index, index]
        rows -= rows[:, index, None] * pivot_row
        rows[index] = pivot_row
    return rows[:, len(matrix) :]


def _describe_softness(impedance: Impedance, time_step: float) -> dict[str, float]:
    time_constant = max(TIME_CONSTANT, 2 * time_step)  # MuJoCo's safeguard against an unstable integration
    return {
        "min_impedance": max(impedance.low, MIN_IMPEDANCE),
        "max_impedance": impedance.high,
        "inverse_width": 1 / impedance.width,
        "stiffness": 1 / (impedance.high * time_constant) ** 2,
        "damping": 2 / (impedance.high * time_constant),
    }


def _describe_drag(robot: Robot, capsules: tuple[Capsule, ...]) -> dict[str, list[float]]:
    """In a fluid, a link must be one capsule along x. It has the drag of the box with its mass and inertia."""
    if not capsules or not (robot.fluid_density or robot.fluid_viscosity):
        return {"viscous_drag": [0.0] * 3, "quadratic_drag": [0.0] * 3}
    (capsule,) = capsules
    volume, axial, transverse = _measure_capsule(capsule)
    length = math.sqrt(6 * (2 * transverse - axial) / volume)
    width = math.sqrt(6 * axial / volume)
    diameter = (length + 2 * width) / 3
    return {
        "viscous_drag": [math.pi * robot.fluid_viscosity * size for size in (3 * diameter, 3 * diameter, diameter**3)],
        "quadratic_drag": [
            robot.fluid_density * width * size for size in (width / 2, length / 2, (length**4 + width**4) / 64)
        ],
    }


def _describe_joint(joint: Joint) -> dict[str, Any]:
    lower, upper = sorted(joint.sign * limit for limit in joint.limits or (0, 0))
    limits = {"is_limited": bool(joint.limits), "lower": lower + joint.margin, "upper": upper - joint.margin}
    return joint._asdict() | limits


def _describe_capsule(capsule: Capsule) -> dict[str, Any]:
    return capsule._asdict() | {
        "center": _split_point(capsule.center),
        "axis": _split_point((capsule.end - capsule.start) / capsule.length),
        "half_length": capsule.length / 2,
    }
