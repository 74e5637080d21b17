"""The README's animation, from a recording of the demo: animate.py demo.mcap demo.gif"""

import os
import sys
from pathlib import Path

os.environ.setdefault("MUJOCO_GL", "osmesa")

import mujoco
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from reflexarc.runtime.telemetry.recording import read_recording

SCENE = Path(__file__).resolve().parents[1] / "examples/quadruped/scene.xml"
WIDTH, HEIGHT, TICKS_PER_FRAME, TICK_MS = 440, 220, 4, 20
OVERSAMPLING, COLOURS, SINKING_TICKS = 2, 40, 70
INK, ALARM = (30, 34, 42), (200, 60, 20)


def moments(path):
    """Each tick's pose and caption, from arming to a little after the stop."""
    caption, left = None, None
    for topic, message in read_recording(path).messages("events", "twin"):
        if topic == "/twin" and caption:
            yield message["qpos"], caption
            if left is not None and (left := left - 1) == 0:
                return
        elif message.get("mode") == "arming":
            caption = "it stands up", INK
        elif message.get("event") == "caption":
            caption = message["message"], INK
        elif message.get("event") == "fault":
            caption, left = ("a motor is lost: it stops under damping", ALARM), SINKING_TICKS


def frames(path):
    model = mujoco.MjModel.from_xml_path(str(SCENE))
    size = HEIGHT * OVERSAMPLING, WIDTH * OVERSAMPLING
    model.vis.global_.offheight, model.vis.global_.offwidth = size
    data, camera, font = mujoco.MjData(model), mujoco.MjvCamera(), ImageFont.load_default(17)
    camera.lookat[2], camera.distance, camera.elevation = 0.16, 1.05, -27
    with mujoco.Renderer(model, *size) as renderer:
        for tick, (qpos, (text, colour)) in enumerate(moments(path)):
            data.qpos[:] = qpos
            camera.lookat[:2] += 0.15 * (data.qpos[:2] - camera.lookat[:2])
            if tick % TICKS_PER_FRAME == 0:
                camera.azimuth = 130 + 50 * np.clip((tick - 300) / 200, 0, 1.4)
                model.light_pos[0, :2] = qpos[:2]
                mujoco.mj_forward(model, data)
                renderer.update_scene(data, camera)
                picture = Image.fromarray(renderer.render()).reduce(OVERSAMPLING)
                ImageDraw.Draw(picture).text((12, 8), text, colour, font)
                yield picture


def main(recording, output):
    pictures = list(frames(Path(recording)))
    samples = Image.fromarray(np.vstack([*pictures[::20], pictures[-1]]))
    palette = samples.quantize(COLOURS, Image.Quantize.MAXCOVERAGE, kmeans=3)
    first, *others = (each.quantize(palette=palette, dither=Image.Dither.NONE) for each in pictures)
    first.save(
        output, save_all=True, append_images=others, duration=TICKS_PER_FRAME * TICK_MS, loop=0
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
