"""What an actuator model changes in a MuJoCo scene before it is compiled."""

from typing import Any

import mujoco

from reflexarc.hil.actuators.assignment import Actuator
from reflexarc.models.actuators.physics import LEAST_FRICTION_NM
from reflexarc.runtime.errors import InputError

_HARD = [0.999, 0.999, 0.001, 0.5, 2]  # MuJoCo's own friction is soft, and a stuck joint creeps
_LEAST_ROTOR_KG_M2 = 1e-6
_LEAST_ITERATIONS = 50
_NEEDED = int(mujoco.mjtDisableBit.mjDSBL_FRICTIONLOSS) | int(mujoco.mjtDisableBit.mjDSBL_EULERDAMP)


def rotor_name(joint: str) -> str:
    return f"reflexarc/{joint}/rotor"


def apply_model(spec: Any, name: str, actuator: Actuator) -> str:
    """Returns the joint that the motor drives. With backlash, that is a rotor of its own."""
    link, physics = spec.joint(name), actuator.physics
    if link.type != mujoco.mjtJoint.mjJNT_HINGE:
        raise InputError(f"joints.{name}.actuator: only a hinge takes a model. Remove it.")
    given = physics.armature_kg_m2, physics.coulomb_nm, physics.viscous_nm_s
    braking = physics.back_emf_nm_s if actuator.full_duty_nm else 0  # the scene's has that in it
    own = link.armature, link.frictionloss, max(link.damping[0] - braking, 0)
    armature, friction, damping = (b if a is None else a for a, b in zip(given, own, strict=True))
    link.armature, link.frictionloss, link.damping = 0, 0, [0, 0, 0]
    rotor = _add_rotor(spec, name, physics.backlash_rad) if physics.backlash_rad else link
    rotor.armature, rotor.damping = armature, [damping, 0, 0]
    rotor.frictionloss, rotor.solimp_friction = max(friction, LEAST_FRICTION_NM), _HARD
    # Scenes made for a GPU often stop the solver after one iteration, when friction barely acts.
    spec.option.iterations = max(spec.option.iterations, _LEAST_ITERATIONS)
    spec.option.ls_iterations = max(spec.option.ls_iterations, _LEAST_ITERATIONS)
    spec.option.disableflags &= ~_NEEDED
    return str(rotor.name)


def _add_rotor(spec: Any, name: str, backlash_rad: float) -> Any:
    """It comes last in the scene, so that no index changes."""
    body = spec.worldbody.add_body(mass=1e-6, inertia=[_LEAST_ROTOR_KG_M2] * 3)
    body.explicitinertial, body.ipos = True, [0, 0, 0]
    rotor = body.add_joint(
        name=rotor_name(name),
        type=mujoco.mjtJoint.mjJNT_HINGE,
        pos=[0, 0, 0],
        ref=spec.joint(name).ref,
        stiffness=[0, 0, 0],
        limited=mujoco.mjtLimited.mjLIMITED_FALSE,
        actfrclimited=mujoco.mjtLimited.mjLIMITED_FALSE,
    )
    play = add_bare_tendon(spec, rotor.name, {name: 1, rotor.name: -1})
    play.limited, play.solimp_limit = mujoco.mjtLimited.mjLIMITED_TRUE, _HARD
    play.range = [-backlash_rad / 2, backlash_rad / 2]
    return rotor


def add_bare_tendon(spec: Any, name: str, shares: dict[str, float]) -> Any:
    """The defaults of the scene's own tendons must not leak in."""
    tendon = spec.add_tendon(
        name=name,
        limited=mujoco.mjtLimited.mjLIMITED_FALSE,
        actfrclimited=mujoco.mjtLimited.mjLIMITED_FALSE,
        stiffness=[0, 0, 0],
        damping=[0, 0, 0],
        frictionloss=0,
    )
    for joint, share in shares.items():
        tendon.wrap_joint(joint, share)
    return tendon
