"""Divergence against size, for one model."""

import math
from collections.abc import Iterator

from quality import CALIBRATED, CALIBRATED_SIZE, ESTIMATED, PEER, Point, Subject

# A name, a colour and a dash for each contest.
SERIES = {
    PEER: ("llama-quantize, with measured importance", "#8a93a3", "none"),
    ESTIMATED: ("weightmap", "#4c78c9", "4 3"),
    CALIBRATED: ("weightmap --calibrate", "#4c78c9", "none"),
    CALIBRATED_SIZE: ("weightmap --calibrate --size", "#d9730d", "none"),
}
LEFT, TOP, WIDTH, HEIGHT = 56, 36, 560, 270
LEVELS = [0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5]


def plot(model: Subject) -> Iterator[str]:
    sizes = [point.size for point in model.points.values()]
    logs = [math.log(point.divergence) for point in model.points.values()]
    lowest, highest = min(logs) - 0.2, max(logs) + 0.2

    def height(divergence: float) -> int:
        return round(TOP + HEIGHT * (highest - math.log(divergence)) / (highest - lowest))

    def place(point: Point) -> tuple[int, int]:
        across = (point.size - min(sizes)) / (max(sizes) - min(sizes))
        return round(LEFT + 50 + (WIDTH - 100) * across), height(point.divergence)

    for level in LEVELS:
        if lowest < math.log(level) < highest:
            yield f'<path d="M{LEFT} {height(level)}h{WIDTH}" stroke="#e3e7ee"/>'
            yield f'<text x="{LEFT - 5}" y="{height(level) + 4}" text-anchor="end">{level}</text>'
    for (contest, mix), point in model.points.items():
        if contest == PEER:
            at = f'x="{place(point)[0]}" y="{TOP + HEIGHT + 16}"'
            yield f'<text {at} text-anchor="middle">{mix}, {point.size / 1e6:,.0f} MB</text>'
    for number, (contest, (name, colour, dash)) in enumerate(SERIES.items()):
        places = sorted(place(point) for key, point in model.points.items() if key[0] == contest)
        style = f'fill="none" stroke="{colour}" stroke-dasharray="{dash}"'
        yield f'<polyline points="{" ".join(f"{x},{y}" for x, y in places)}" {style}/>'
        yield from (f'<circle cx="{x}" cy="{y}" r="3.5" fill="{colour}"/>' for x, y in places)
        y = TOP + 14 + 18 * number
        yield f'<path d="M330 {y - 4}h24" {style}/><text x="360" y="{y}">{name}</text>'


def draw(model: Subject) -> str:
    lines = [
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 640 336" width="640"',
        ' font-family="sans-serif" font-size="12" fill="#1c2330">',
        '<rect width="640" height="336" rx="6" fill="#fff"/>',
        f'<text x="{LEFT}" y="22"><tspan font-weight="bold">{model.name}:</tspan> '
        "KL divergence from F16, against size. Lower is better.</text>",
    ]
    return "\n".join([*lines, *plot(model), "</svg>\n"])
