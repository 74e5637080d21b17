"""What a motor's firmware version says about it. No I/O."""

from reflexarc.firmware_bridge.facts import Facts
from reflexarc.firmware_bridge.robstride import protocol
from reflexarc.firmware_bridge.robstride.settings import GAIN_ERROR, GAINS_FIXED_IN, Settings

Version = tuple[int, ...]


def _text(version: Version) -> str:
    return ".".join(map(str, version))


def _model_of(version: Version | None) -> str | None:
    return protocol.MODELS_BY_SERIES.get((version[0], version[1])) if version else None


def version_problem(settings: Settings, version: Version | None) -> str | None:
    """Why the motor cannot be used, and the fix."""
    spec, model = settings.spec, _model_of(version)
    if version and model and model != spec.model:
        return (
            f"has firmware {_text(version)}, which is an {model}'s, and the robot file says "
            f'{spec.device}. Set `device = "robstride/{model}"`, or see whether two ids are '
            "exchanged."
        )
    if (fixed_in := GAINS_FIXED_IN.get(spec.model)) is None:
        return None
    if version and version >= fixed_in:
        if settings.gain_factor != GAIN_ERROR:
            return None
        return f"has firmware {_text(version)}, whose gains are right. Remove options.gain_factor."
    if settings.gain_factor:
        return None
    return (
        f"has firmware {_text(version) if version else 'that does not tell its version'}, and "
        f"before {_text(fixed_in)} gains are applied {GAIN_ERROR} times too strongly. Update it "
        f"with RobStride's tool, or set options.gain_factor to {GAIN_ERROR}."
    )


def record_version(facts: Facts, settings: Settings, version: Version | None, why: str) -> None:
    """`why` is for a version that is not known."""
    spec = settings.spec
    if version:
        facts.proved(spec.name, "firmware", _text(version))
    else:
        facts.assumed(spec.name, "firmware", f"{why}. The maker's tool shows it.")
    if model := _model_of(version):
        facts.proved(spec.name, "model", f"{model}, by its firmware version")
    else:
        facts.assumed(spec.name, "model", f"No frame confirms {spec.device}. Check its label.")
    ranges = "{:g} rad, {:g} rad/s, {:g} N m, kp {:g} and kd {:g}".format(*settings.ranges)
    facts.assumed(spec.name, "ranges", f"No frame tells them. Compare with its manual: {ranges}.")
