"""Statements as HTML, with what stands between dollar signs as MathML, which browsers render with
no script.
"""

import html
import re
from xml.etree import ElementTree

from latex2mathml.converter import convert_to_element
from markupsafe import Markup, escape

_OPERATORS = re.compile(r"(?<![\\A-Za-z])(exp|log|sup|min|max|tr|relu)(?![A-Za-z])")
_SAFE_ATTRIBUTES = {"mathvariant", "stretchy", "accent", "width", "linethickness"}


def statement_html(statement: str) -> Markup:
    def paragraph(text: str) -> Markup:
        pieces = re.split(r"\$([^$]+)\$", text)
        return Markup("").join(
            _formula(piece) if index % 2 else escape(piece) for index, piece in enumerate(pieces)
        )

    return Markup("").join(
        Markup("<p>{}</p>").format(paragraph(text)) for text in statement.split("\n\n")
    )


def _formula(source: str) -> Markup:
    """The tree is rebuilt with escaped text and plain attributes alone, since the source may be a
    user's.
    """
    latex = (
        _OPERATORS.sub(r"{\\operatorname{\1}}", source).replace("−", "-").replace("N̂", r"\hat{N}")
    )
    try:
        root = convert_to_element(latex.replace("²", "^2").replace("³", "^3"))
    except Exception:  # The converter has an exception class for each mistake, and no base class.
        return Markup("<code>{}</code>").format(source)
    for element in root.iter():
        element.attrib = {
            name: value for name, value in element.attrib.items() if name in _SAFE_ATTRIBUTES
        }
        element.text = element.text and html.unescape(element.text)
        if element.text and element.text in "≤≥≍∝≠→/":
            element.tag = "mo"
    return Markup(ElementTree.tostring(root, encoding="unicode", short_empty_elements=False))
