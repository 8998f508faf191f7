"""Divergence against size, with a panel for each model."""

import math
from collections.abc import Iterator

from quality import CONTESTS, MIXES, SMALL, Point, Results

ESTIMATED, _, SIZED = CONTESTS
# A name, a colour and a dash; and the contest and the side that have its points.
SERIES = [
    ("llama-quantize, with measured importance", "#8a93a3", "none", ESTIMATED, 1),
    ("weightmap --quant", "#4c78c9", "4 3", ESTIMATED, 0),
    ("weightmap --size", "#4c78c9", "none", SIZED, 0),
]
WIDTH, HEIGHT, TOP, PITCH = 210, 210, 56, 268
LEVELS = [0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5]


def panel(results: Results, model: str, left: int) -> Iterator[str]:
    lines = [[results[contest, model, mix][side] for mix in MIXES] for *_, contest, side in SERIES]
    sizes = [point.size for line in lines for point in line]
    logs = [math.log(point.divergence) for line in lines for point in line]
    lowest, highest = min(logs) - 0.2, max(logs) + 0.2

    def place(point: Point) -> tuple[int, int]:
        across = (point.size - min(sizes)) / (max(sizes) - min(sizes))
        down = (highest - math.log(point.divergence)) / (highest - lowest)
        return round(left + 8 + (WIDTH - 16) * across), round(TOP + HEIGHT * down)

    yield f'<text x="{left}" y="{TOP - 8}" font-weight="bold">{model}</text>'
    for level in LEVELS:
        if lowest < math.log(level) < highest:
            y = place(Point(0, level))[1]
            yield f'<path d="M{left} {y}h{WIDTH}" stroke="#e3e7ee"/>'
            yield f'<text x="{left - 5}" y="{y + 4}" text-anchor="end">{level}</text>'
    for size, x, anchor in [(min(sizes), left, "start"), (max(sizes), left + WIDTH, "end")]:
        y = TOP + HEIGHT + 16
        yield f'<text x="{x}" y="{y}" text-anchor="{anchor}">{size / 1e6:.0f} MB</text>'
    for (_, colour, dash, *_), line in zip(SERIES, lines, strict=True):
        places = sorted(map(place, line))
        points = " ".join(f"{x},{y}" for x, y in places)
        style = f'fill="none" stroke="{colour}" stroke-dasharray="{dash}"'
        yield f'<polyline points="{points}" {style}/>'
        yield from (f'<circle cx="{x}" cy="{y}" r="3" fill="{colour}"/>' for x, y in places)


def draw(results: Results) -> str:
    lines = [
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 820 316" width="820"',
        ' font-family="sans-serif" font-size="12" fill="#1c2330">',
        '<rect width="820" height="316" rx="6" fill="#fff"/>',
        '<text x="410" y="304" text-anchor="middle">Mean KL divergence from F16, against the '
        "size of the file. Lower is better.</text>",
    ]
    for x, (name, colour, dash, *_) in zip([50, 380, 570], SERIES, strict=True):
        lines.append(f'<path d="M{x} 18h24" stroke="{colour}" stroke-dasharray="{dash}"/>')
        lines.append(f'<text x="{x + 30}" y="22">{name}</text>')
    for number, model in enumerate(SMALL):
        lines += panel(results, model, 50 + PITCH * number)
    return "\n".join([*lines, "</svg>\n"])
