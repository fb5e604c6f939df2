"""Read a view's HTML as a browser would."""

import base64
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import tensorlang as tl


def with_images_opened(html):
    def opened(image):
        svg = base64.b64decode(image[1]).decode()
        assert (
            ElementTree.fromstring(svg).tag == "{http://www.w3.org/2000/svg}svg"
        )  # or a browser shows nothing
        return svg

    return re.sub(r'<img [^>]*src="data:image/svg\+xml;base64,(.*?)"/>', opened, html)


class Parsed(HTMLParser):
    """Every element as (tag, attributes, the tags around it), and the text. Tags must be balanced."""

    def __init__(self, html):
        super().__init__()
        self.elements, self.text, self.open = [], "", []
        self.feed(with_images_opened(html))
        assert self.open == []

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes), tuple(self.open)))
        self.open.append(tag)

    def handle_endtag(self, tag):
        assert self.open.pop() == tag

    def handle_data(self, data):
        self.text += "" if "style" in self.open else data

    def of_class(self, name):
        return [
            attributes for _, attributes, _ in self.elements if name in attributes.get("class", "").split()
        ]


def parsed(what, view=None, **options):
    return Parsed(tl.show(what, view, **options)._repr_mimebundle_()["text/html"])


def two_stages(height="H", width="W", names=("A", "B", "C")):
    """A plain schedule, its producer, and its consumer, which reads three rows."""
    A = tl.Placeholder((height, width), name=names[0])
    B = tl.Compute(A.shape, lambda y, x: A[y, x] * 2, name=names[1])
    C = tl.Compute((A.shape[0] - 2, width), lambda y, x: B[y, x] + B[y + 1, x] + B[y + 2, x], name=names[2])
    return tl.Schedule(C), B, C
