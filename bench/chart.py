"""Draws onnxc's speed-up over each peer as SVG, with one panel for each thread count."""

import math
from html import escape

from race import Result
from report import Report

# Mid-tones on no background, which read on a light page and on a dark one.
INK = "#7a828c"
COLOURS = {
    "ONNX Runtime": "#3987e5",
    "OpenVINO": "#d9822b",
    "ncnn": "#1fa187",
    "MNN": "#c65fa8",
    "LiteRT": "#a39423",
}
LONGEST_BAR = 4  # As a speed-up. One slow peer would otherwise squeeze all other bars.

# In pixels.
NAMES_WIDTH = 210
AXIS_WIDTH = 250
PANEL_WIDTH = 300
TOP = 72
BAR_PITCH = 11
ROW_GAP = 9


def speed_up_chart(report: Report) -> str:
    panels = report.by_threads()
    names = list(dict.fromkeys(result.name for result in report.results))
    row_height = BAR_PITCH * len(report.peers) + ROW_GAP
    bottom = TOP + row_height * len(names)
    most = max(one.speed_up([peer]) or 1 for one in report.results for peer in report.peers)
    most = min(most, LONGEST_BAR)
    ticks = range(math.ceil(most) + 1)
    scale = AXIS_WIDTH / max(most, 1.5)

    title = f"Speed-up of {report.results[0].subject} over each peer; below 1 is a loss"
    shapes = [_text(8, 17, title, 'font-size="14" font-weight="bold"')]
    for place, peer in enumerate(report.peers):
        shapes += [_bar(8 + 120 * place, 29, 14, peer), _text(28 + 120 * place, 38, peer)]
    for row, name in enumerate(names):
        middle = TOP + row_height * (row + 0.5)
        shapes.append(_text(NAMES_WIDTH - 8, middle, name, 'text-anchor="end"'))
    for place, (threads, results) in enumerate(panels.items()):
        left = NAMES_WIDTH + PANEL_WIDTH * place
        heading = f"{threads} thread{'s' * (threads > 1)}"
        shapes.append(_text(left, TOP - 10, heading, 'font-weight="bold"'))
        for result in results:
            top = TOP + row_height * names.index(result.name)
            shapes += _bars(result, report.peers, left, top, scale)
        for tick in (tick for tick in ticks if tick * scale <= AXIS_WIDTH):
            x = left + tick * scale
            style = f'stroke="{INK}" opacity="{1 if tick == 1 else 0.25}"'
            shapes.append(f'<path d="M{x:.1f} {TOP - 4}V{bottom - 4}" {style}/>')
            shapes.append(_text(x, bottom + 10, f"{tick}x", 'text-anchor="middle"'))

    width, height = NAMES_WIDTH + PANEL_WIDTH * max(len(panels), 2), bottom + 18
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12" fill="{INK}" '
        f'role="img">\n<title>{escape(title)}</title>\n' + "\n".join(shapes) + "\n</svg>\n"
    )


def _bars(result: Result, peers: list[str], left: float, top: float, scale: float) -> list[str]:
    shapes = []
    for place, peer in enumerate(peers):
        y = top + BAR_PITCH * place
        speed_up = result.speed_up([peer])
        length = min(speed_up or 0, LONGEST_BAR)
        if speed_up:
            shapes.append(_bar(left, y, length * scale, peer))
        label = f"{speed_up:.2f}" if speed_up else f"{peer}: {result.left_out[peer]}"
        # A loss is labelled past the line at 1, which would otherwise strike it through.
        x = left + max(length, 1) * scale + 4
        shapes.append(_text(x, y + 8, label, 'font-size="10"'))
    return shapes


def _bar(x: float, y: float, width: float, peer: str) -> str:
    size = f'width="{width:.1f}" height="{BAR_PITCH - 2}"'
    return f'<rect x="{x:g}" y="{y:g}" {size} fill="{COLOURS[peer]}"/>'


def _text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {style}>{escape(text)}</text>'
