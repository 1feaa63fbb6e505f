"""A render that fans out: each strip is a child task, and the parent's bar counts them."""

import time

from django.conf import settings
from django.core.files.storage import default_storage
from django.urls import reverse
from PIL import Image, ImageOps

import taskevents

WIDTH, STRIP_HEIGHT, STRIPS = 640, 30, 12
LEFT, TOP, PIXEL = -0.7635, 0.0905, 0.00005  # A valley of the Mandelbrot set.


@taskevents.job(max_attempts=5, lease=3, backoff=(0.5, 1))
def render_strip(run: taskevents.Run, number: int) -> str:
    top = TOP + number * STRIP_HEIGHT * PIXEL
    extent = (LEFT, top, LEFT + (WIDTH - 1) * PIXEL, top + (STRIP_HEIGHT - 1) * PIXEL)
    strip = Image.effect_mandelbrot((WIDTH, STRIP_HEIGHT), extent, 400)
    time.sleep(settings.DEMO_PAUSE * 3)
    return save(strip, f"strip-{run.task.id}.png")


@taskevents.job(max_attempts=5, lease=3, backoff=(0.5, 1))
def render_picture(run: taskevents.Run) -> dict[str, object]:
    names = run.map("strips", render_strip, range(STRIPS))  # Frees this worker until the children end.
    picture = Image.new("L", (WIDTH, STRIP_HEIGHT * STRIPS))
    for number, name in enumerate(names):
        with default_storage.open(name) as file:
            picture.paste(Image.open(file), (0, number * STRIP_HEIGHT))
    save(ImageOps.colorize(picture, "#0b1533", "#ffd98a", mid="#3b82f6", midpoint=70), f"{run.task.id}.png")
    return {"strips": len(names), "url": reverse("picture", args=[run.task.id])}


def save(image: Image.Image, name: str) -> str:
    with default_storage.open(name, "wb") as file:
        image.save(file, "PNG")
    return name
