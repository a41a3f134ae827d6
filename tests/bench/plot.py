"""Draws docs/performance.svg: the fastest peer's time over ours, by size, on logarithmic axes."""

import math
from collections.abc import Mapping, Sequence

WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 720, 360, 60, 530, 50, 320
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7")


def size_text(size: int) -> str:
    for unit, name in (1 << 20, "MiB"), (1 << 10, "KiB"), (10**6, "MB"), (10**3, "kB"):
        if size >= unit and size % unit == 0:
            return f"{size // unit} {name}"
    return f"{size} B"


def text(x: float, y: float, words: str, anchor: str, colour: str = "#222") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{colour}">{words}</text>'


def draw(sizes: Sequence[int], lines: Mapping[str, Sequence[float]]) -> str:
    logs = [math.log2(ratio) for ratios in lines.values() for ratio in ratios]
    low, high = math.floor(min(0, *logs)), math.ceil(max(1, *logs))
    span = math.log(max(sizes) / min(sizes)) or 1
    xs = [LEFT + (RIGHT - LEFT) * math.log(size / min(sizes)) / span for size in sizes]

    def y(ratio: float) -> float:
        return BOTTOM - (BOTTOM - TOP) * (math.log2(ratio) - low) / (high - low)

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}">',
        "<style>text { font: 14px sans-serif }</style>",
        '<rect width="100%" height="100%" fill="white"/>',
        text(LEFT, 26, "Allreduce: the fastest peer's time over ours (above 1, we are faster)", "start"),
    ]
    for ratio in (2.0**power for power in range(low, high + 1)):
        parts.append(f'<path d="M{LEFT} {y(ratio):.0f}H{RIGHT}" stroke="{"#222" if ratio == 1 else "#ddd"}"/>')
        parts.append(text(LEFT - 12, y(ratio) + 5, f"{ratio:g}", "end"))
    parts += [text(x, BOTTOM + 24, size_text(size), "middle") for x, size in zip(xs, sizes, strict=True)]
    for index, (name, ratios) in enumerate(lines.items()):
        colour, points = COLOURS[index % len(COLOURS)], [(x, y(ratio)) for x, ratio in zip(xs, ratios, strict=True)]
        path = " ".join(f"{a:.0f},{b:.0f}" for a, b in points)
        parts.append(f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts += [f'<circle cx="{a:.0f}" cy="{b:.0f}" r="4" fill="{colour}"/>' for a, b in points]
        parts.append(text(RIGHT + 30, TOP + 5 + 22 * index, f"● {name}", "start", colour))
    return "\n".join([*parts, "</svg>\n"])
