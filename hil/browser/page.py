"""The page, served by viser. It is handed each status, and has no way to the robot."""

import contextlib
import html
import io
import ipaddress
import socket
from collections.abc import Mapping
from typing import Any

import numpy as np
import trimesh
import viser

from reflexarc.hil.browser.figure import Figure, Shape
from reflexarc.runtime.errors import InputError
from reflexarc.runtime.hal import Floats

_GHOST = (0, 150, 255)
_OUTLINE_POINTS = 400  # for each shape, to find the floor with


class _Server(viser.ViserServer):  # type: ignore[misc]
    def request_share_url(self, verbose: bool = True) -> None:
        """Otherwise any visitor could have the view published through viser's relay."""


def _free_address(host: str, port: int) -> str:
    """viser would try a thousand other ports, and then wait for ever."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        if not host:
            raise OSError(0, "the address is empty")
        with socket.create_server((host, port), family=family) as trial:
            return str(trial.getsockname()[0])
    except (OSError, TypeError, UnicodeError) as error:
        why = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise InputError(
            f"cannot listen on {host}:{port}: {why}. Choose another --port or --host."
        ) from None


def _triangles(shape: Shape) -> tuple[Floats, Any]:
    radius, half_length, _ = shape.size
    if shape.mesh:
        vertices, faces = shape.mesh
    else:
        if shape.kind == "box":
            made = trimesh.creation.box(2 * shape.size)
        elif shape.kind == "cylinder":
            made = trimesh.creation.cylinder(radius, 2 * half_length)
        elif shape.kind == "capsule":
            made = trimesh.creation.capsule(2 * half_length, radius, count=[12, 12])
        else:
            made = trimesh.creation.icosphere(2)
            made.apply_scale(radius if shape.kind == "sphere" else shape.size)
        vertices, faces = made.vertices, made.faces
    return np.asarray(vertices) @ shape.rotation.T + shape.position, np.asarray(faces)


def summary(status: Mapping[str, Any], trouble: str | None) -> str:
    """HTML, in which all that came from the runtime is text."""
    state = "not live" if trouble else status["state"]
    alarm = trouble or (status["fault"] and status["fault"]["message"])
    lines = [f"{status['robot']} on {status['world']}, policy {status['policy']}"]
    if alarm or (state == "idle" and status["waiting_for"]):
        lines.append(alarm or f"not ready: {status['waiting_for']}")
    if not trouble:
        command, joints = status.get("command") or {}, status.get("joints", {})
        lines.append(", ".join(f"{name} {value:+z.2f}" for name, value in command.items()))
        ages = status.get("sample_age_ms", {})
        if silent := [name for name, ms in ages.items() if ms is None or ms > 500]:
            lines.append(f"silent, so not drawn as they are: {', '.join(silent)}")
        lines += [
            f"{name}: {' and '.join(joint['limits'])} limit"
            for name, joint in joints.items()
            if joint.get("limits")
        ]
    return (
        '<div style="padding:0 .8em .5em;font-size:.85em;overflow-wrap:anywhere">'
        f'<h2 style="margin:0;color:{"#c92a2a" if alarm else "inherit"}">{html.escape(state)}</h2>'
        + "".join(f"<div>{html.escape(line)}</div>" for line in lines)
        + "</div>"
    )


class Page:
    def __init__(self, figure: Figure, host: str, port: int) -> None:
        self._figure, address = figure, _free_address(host, port)
        self.is_private = ipaddress.ip_address(address).is_loopback
        with contextlib.redirect_stdout(io.StringIO()):  # its banner
            self._server = server = _Server(address, port, label="reflexarc", verbose=False)
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{server.get_port()}"
        server.gui.configure_theme(show_share_button=False, show_logo=False)
        self._summary = server.gui.add_html("")
        self._wants_ghost = server.gui.add_checkbox("Requested", True, hint="The pose, in blue")
        self._roots, self._frames = {}, {}
        for name in ("measured", "requested"):
            self._roots[name] = server.scene.add_frame(f"/{name}", show_axes=False, visible=False)
            self._frames[name] = [
                server.scene.add_frame(f"/{name}/{body}", show_axes=False)
                for body in range(len(figure.bodies))
            ]
        self._outlines = [self._add(number, shape) for number, shape in enumerate(figure.shapes)]
        self._aim_camera()

    def _add(self, number: int, shape: Shape) -> tuple[int, Floats]:
        mesh, add = _triangles(shape), self._server.scene.add_mesh_simple
        look = {"flat_shading": shape.kind in ("box", "cylinder", "mesh"), "cast_shadow": False}
        add(f"/measured/{shape.body}/{number}", *mesh, color=shape.colour, **look)
        if shape.body:  # the base's ghost would only flicker on the base itself
            add(f"/requested/{shape.body}/{number}", *mesh, color=_GHOST, opacity=0.3, **look)
        return shape.body, mesh[0][:: len(mesh[0]) // _OUTLINE_POINTS + 1]

    def _outline(self, poses: Floats) -> Floats:
        turns = viser.transforms.SO3(poses[:, 3:]).as_matrix()
        points = [outline @ turns[body].T + poses[body, :3] for body, outline in self._outlines]
        return np.vstack([poses[:, :3], *points])

    def _aim_camera(self) -> None:
        points = self._outline(self._figure.measured({}))
        low, high = points.min(axis=0), points.max(axis=0)
        size, middle = max(float(np.linalg.norm(high - low)), 0.1), (low + high) / 2
        if self._figure.floats:
            middle[2] -= low[2]
        self._server.initial_camera.look_at = middle
        self._server.initial_camera.position = middle + size * np.array([0.7, -0.8, 0.3])
        self._server.scene.add_grid("/floor", 6, 6, cell_size=0.1, section_size=0.5)

    @property
    def is_watched(self) -> bool:
        return bool(self._server.get_clients())

    def show(self, status: Mapping[str, Any], trouble: str | None) -> None:
        trouble = trouble or self._figure.mismatch(status)
        with self._server.atomic():
            self._summary.content = summary(status, trouble)
            if trouble:
                self._roots["requested"].visible = False
                return
            measured = self._figure.measured(status)
            # Nothing measures height, so a robot that floats is stood on its lowest point.
            lift = -self._outline(measured)[:, 2].min() if self._figure.floats else 0.0
            requested = self._figure.requested(status) if self._wants_ghost.value else None
            for name, poses in (("measured", measured), ("requested", requested)):
                self._roots[name].visible = poses is not None
                self._roots[name].position = 0, 0, lift
                for frame, pose in zip(
                    self._frames[name], () if poses is None else poses, strict=False
                ):
                    frame.position, frame.wxyz = pose[:3], pose[3:]

    def close(self) -> None:
        with contextlib.redirect_stdout(io.StringIO()):
            self._server.stop()
