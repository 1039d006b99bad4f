"""Measures the texts that a figure really draws."""

import itertools
from unittest import mock

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg, RendererAgg
from matplotlib.path import Path
from matplotlib.transforms import Affine2D


def drawn_lines(figure):
    """List each line of text with its outline, as the renderer is asked for it at the PNG's resolution."""
    found = []

    def draw_text(renderer, gc, x, y, text, font, angle, ismath=False, mtext=None):
        width, height, descent = renderer.get_text_width_height_descent(text, font, ismath)
        corners = np.array([(0, 0), (width, 0), (width, height), (0, height), (0, 0)]) - (0, descent)
        place = Affine2D().rotate_deg(angle).translate(x, renderer.height - y)
        if text.strip():
            found.append((text, Path(place.transform(corners), closed=True)))

    figure.set_dpi(300)
    with mock.patch.object(RendererAgg, "draw_text", draw_text):
        FigureCanvasAgg(figure).draw()
    return found


def faults_of(figure):
    lines = drawn_lines(figure)
    assert len(lines) > 2
    frame = figure.bbox.padded(1)
    boxes = [outline.get_extents() for _, outline in lines]
    faults = [
        f"{text!r} is cut off"
        for (text, _), box in zip(lines, boxes, strict=True)
        if not (frame.contains(*box.p0) and frame.contains(*box.p1))
    ]
    for a, b in itertools.combinations(range(len(lines)), 2):
        if boxes[a].overlaps(boxes[b]) and lines[a][1].intersects_path(lines[b][1]):
            faults.append(f"{lines[a][0]!r} overprints {lines[b][0]!r}")
    return faults
