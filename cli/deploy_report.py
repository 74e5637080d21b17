"""What `reflexarc deploy` and `reflexarc remote` say to people."""

from typing import Any

import click

from reflexarc.cli.control import print_status

Report = dict[str, Any]
_STEPS = (
    "keep the robot from being armed, and send the files",
    "check their digests, and reproduce the reference outputs on its processor",
    "add the user reflexarc, two systemd units, udev rules and /usr/local/bin/reflexarc",
    "start the release idle, and watch its loop and its buses",
    "keep it if it is healthy, or else bring the old one back",
)


def print_plan(plan: Report) -> None:
    click.echo(f"\nRelease {plan['release']} would go to {plan['host']}. Nothing was changed.\n")
    buses = [f"{name} at {rates[0] / 1000:g} kbit/s" for name, rates in plan["can"].items()]
    rows = {
        "robot": f"{plan['robot']}, with {', '.join(plan['policies'])}",
        "for": plan["platform"],
        "replaces": plan["replaces"] or "nothing",
        "buses": ", ".join([*buses, *plan["ports"].values()]),
        "to send": _sent(plan),
        "disk": _size(plan["disk_bytes"]),
    }
    _print_rows(rows)
    click.echo("\n" + "\n".join(f"  {number}. {step}" for number, step in enumerate(_STEPS, 1)))
    _print_warnings(plan)
    if plan["obstacle"]:
        click.echo(f"\nIt would be refused: {plan['obstacle']}")


def print_running(report: Report) -> None:
    runs = "was already running" if report["unchanged"] else "is running"
    ready = ", idle and ready to arm" if report["ready"] else ""
    click.echo(f"\nRelease {report['release']} {runs} on {report['host']}{ready}.\n")
    rows = {"sent": _sent(report)} if "sent" in report else {}
    if report["rate_hz"]:
        total = len(report["answering"]) + len(report["silent"])
        rows["loop"] = f"{report['rate_hz']:g} Hz, with {report['missed_share']:.1%} missed"
        rows["devices"] = f"{len(report['answering'])} of {total} answer"
    _print_rows(rows | {"rollback": report["previous"] or "there is no earlier release"})
    _print_warnings(report)


def print_deployed(report: Report) -> None:
    if not (report["release"] or report["on_trial"]):
        click.echo(f"{report['host']} has no release.")
        return
    restarts = f", restarts: {report['restarts']}" if report["restarts"] else ""
    rows = {
        "release": report["release"] or "none",
        "on trial": report["on_trial"],
        "earlier": ", ".join(report["earlier"]),
        "service": report["service"] + restarts,
        "waiting": report["waiting_for_bus"],
        "disk": f"{_size(report['releases_bytes'])} in use, {_size(report['free_bytes'])} free",
        "recordings": f"{report['recordings']}, {_size(report['recordings_bytes'])}",
    }
    click.echo(f"{report['host']}\n")
    _print_rows(rows)
    if report["runtime"]:
        click.echo()
        print_status(report["runtime"])


def print_pulled(report: Report) -> None:
    for name in report["copied"]:
        click.echo(f"  {report['folder']}/{name}")
    click.echo(f"Copied {len(report['copied'])} of the robot's {report['on_robot']} recordings.")


def print_uninstalled(report: Report) -> None:
    if report["was_installed"]:
        click.echo(f"Removed from {report['host']}. {report['kept']} and the user reflexarc stay.")
    else:
        click.echo(f"{report['host']} had no release.")


def _sent(report: Report) -> str:
    wheels = sum(name.endswith(".whl") for name in report["sent"])
    others = {name.partition("/")[0] for name in report["sent"] if not name.endswith(".whl")}
    kinds = {"robot.toml": "the robot file", "policies": "policy files", "system": "system files"}
    parts = [f"{wheels} wheel{'s' if wheels > 1 else ''}"] if wheels else []
    parts += [text for kind, text in kinds.items() if kind in others]
    return f"{', '.join(parts)}: {_size(report['sent_bytes'])}" if parts else "nothing"


def _size(count: int) -> str:
    scale, unit = next((s, u) for s, u in ((1e9, "GB"), (1e6, "MB"), (0, "kB")) if count >= s)
    return f"{count / (scale or 1e3):.3g} {unit}"


def _print_rows(rows: dict[str, Any]) -> None:
    for label, text in rows.items():
        if text:
            click.echo(f"  {click.style(f'{label:<11}', dim=True)} {text}")


def _print_warnings(report: Report) -> None:
    if report["warnings"]:
        click.echo("\n" + "\n".join(f"warning: {warning}" for warning in report["warnings"]))
