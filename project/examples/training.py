"""A real training loop that reports its loss: a small network learns which points lie inside a circle."""

import math
import random
import time

from django.conf import settings

import taskevents

EPOCHS, HIDDEN, RATE = 80, 8, 0.03


@taskevents.job(max_attempts=5, lease=3, backoff=(0.5, 1))
def train(run: taskevents.Run) -> dict[str, float]:
    rng = random.Random(1)
    points = [(rng.uniform(-1, 1), rng.uniform(-1, 1), 1.0) for _ in range(400)]  # The 1 feeds the bias.
    examples = [(point, math.hypot(*point[:2]) < 0.8) for point in points]
    training, held_out = examples[:300], examples[300:]
    hidden = [[rng.gauss(0, 1) for _ in range(3)] for _ in range(HIDDEN)]
    output = [0.0] * HIDDEN

    def predict(point: tuple[float, ...]) -> tuple[float, list[float]]:
        activations = [math.tanh(sum(w * x for w, x in zip(unit, point, strict=True))) for unit in hidden]
        return 1 / (1 + math.exp(-sum(w * a for w, a in zip(output, activations, strict=True)))), activations

    for epoch in run.track(range(1, EPOCHS + 1)):
        loss = 0.0
        for point, inside in training:
            chance, activations = predict(point)
            loss -= math.log(chance if inside else 1 - chance)
            step = RATE * (chance - inside)
            for i, a in enumerate(activations):
                slope = step * output[i] * (1 - a * a)
                hidden[i] = [w - slope * x for w, x in zip(hidden[i], point, strict=True)]
                output[i] -= step * a
        run.metric(loss=loss / len(training), step=epoch)
        time.sleep(settings.DEMO_PAUSE / 3)

    right = sum((predict(point)[0] > 0.5) == inside for point, inside in held_out)
    return {"accuracy": right / len(held_out)}
