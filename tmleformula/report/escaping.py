"""Users' text as plain text in Markdown and LaTeX."""

from __future__ import annotations

import re
from unicodedata import lookup

_GREEK = (
    "alpha beta gamma delta epsilon eta theta kappa lamda mu pi rho sigma tau phi chi psi omega"
)

_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    **{character: "{" + character + "}" for character in "[]*"},  # Or they would extend a "\\".
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
    # pdflatex knows Latin letters with their accents, but not these.
    "≤": r"$\le$",
    "≥": r"$\ge$",
    "≠": r"$\ne$",
    "≈": r"$\approx$",
    "\N{MINUS SIGN}": "$-$",
    **{
        lookup(f"GREEK SMALL LETTER {name}"): f"$\\{name.replace('lamda', 'lambda')}$"
        for name in _GREEK.split()
    },
}


def one_line(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", " ", text)


def for_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|$&#~])", r"\\\1", text)


def for_latex(text: str) -> str:
    if re.fullmatch(r"-?(\d+\.\d+|inf)", text):
        return "$" + text.replace("inf", r"\infty") + "$"
    return "".join(_LATEX.get(c, c) for c in text).replace("--", "-{}-")
