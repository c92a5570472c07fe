"""Users' text as plain text in Markdown and LaTeX."""

from __future__ import annotations

import re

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
}


def one_line(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", " ", text)


def for_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|$&#~])", r"\\\1", text)


def for_latex(text: str) -> str:
    if re.fullmatch(r"-?(\d+\.\d+|inf)", text):
        return "$" + text.replace("inf", r"\infty") + "$"
    return "".join(_LATEX.get(c, c) for c in text).replace("--", "-{}-")
