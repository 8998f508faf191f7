"""The results as a Markdown table, and the headline ones as a chart."""

import html

from harness import Result, Timing

HEADING = (
    "| Work | weightmap | Peak | Fastest peer | Speed-up | Limit | Of the limit | Other peers |\n"
    "|---|--:|--:|---|--:|---|--:|---|"
)


def _time(seconds: float) -> str:
    return f"{seconds * 1e3:,.{2 if seconds < 0.01 else 1 if seconds < 0.1 else 0}f} ms"


def _words(timing: Timing) -> str:
    spread = ", one run" if timing.spread is None else f" ±{timing.spread:.0%}"
    return _time(timing.median) + spread


def row(result: Result) -> str:
    ours, peers = result.ours, list(result.peers.items())
    cells = [
        result.comparison.work,
        _words(ours),
        f"{ours.peak_mib:,.0f} MiB" if ours.peak_mib else "",
    ]
    for sides, style in [(peers, "{:.1f}x"), (list(result.limit.items()), "{:.0%}")]:
        for name, timing in sides[:1]:
            cells += [f"{name}: {_words(timing)}", style.format(timing.median / ours.median)]
        cells += [] if sides else ["", ""]
    cells.append("; ".join(f"{name}: {_time(timing.median)}" for name, timing in peers[1:]))
    return f"| {' | '.join(cells)} |"


def chart(results: list[Result]) -> str:
    """For each, a bar for the fastest peer's time at full length, and ours to its scale."""
    shown = [result for result in results if result.comparison.headline]
    height = 46 * len(shown) + 16
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 820 {height}" width="820"',
        ' font-family="sans-serif" font-size="13" fill="#1c2330">',
        f'<rect width="820" height="{height}" rx="6" fill="#fff"/>',
    ]
    for number, result in enumerate(shown):
        top = 14 + 46 * number
        peer, theirs = next(iter(result.peers.items()))
        lines.append(f'<text x="12" y="{top + 20}">{result.comparison.headline}</text>')
        bars = [("weightmap", result.ours, "#4c78c9"), (peer.replace("`", ""), theirs, "#b4bcc9")]
        for place, (name, timing, colour) in enumerate(bars):
            y, width = (
                top + 17 * place,
                300 * timing.median / max(theirs.median, result.ours.median),
            )
            lines.append(f'<rect x="240" y="{y}" width="{width:.0f}" height="14" fill="{colour}"/>')
            label = html.escape(f"{_time(timing.median)}, {name}")
            lines.append(f'<text x="{246 + width:.0f}" y="{y + 12}">{label}</text>')
    return "\n".join([*lines, "</svg>\n"])
