"""Text for LaTeX that prints as it was typed, whatever the document's engine and font encoding."""

import re
import unicodedata

from pylatexenc.latexencode import unicode_to_latex

from bpfkit.common.format import printable

# pdflatex stops at a character that the document has not set up, so such a one is printed as its code.
CHARACTER_MACRO = r"""\ifdefined\bpfkitchar\else\DeclareRobustCommand\bpfkitchar[2]{%
  \ifdefined\Umathchar#1\else\ifcsname u8:\detokenize{#1}\endcsname
    {\ifcsname T@T2A\endcsname\ifnum"#2>"3FF \ifnum"#2<"500 \fontencoding{T2A}\else\fontencoding{T1}\fi
     \else\fontencoding{T1}\fi\else\fontencoding{T1}\fi\selectfont#1}%
  \else[U+#2]\PackageWarning{bpfkit}{This document has no font for U+#2}\fi\fi}\fi"""

# pylatexenc leaves these as they are, or curls them.
_OWN = {
    "|": r"\textbar{}",
    "'": r"\textquotesingle{}",
    "`": r"\textasciigrave{}",
    '"': r"\UseTextSymbol{T1}{\textquotedbl}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "[": "{[}",  # after a rule or a row's end, these would begin an argument
    "]": "{]}",
    "*": "{*}",
}
# For the rest, pylatexenc may need a package, or gives a character that only looks similar.
_IN_EVERY_FONT = re.compile(
    "[ -~\xdf\xc6\xe6\xd8\xf8\u0141\u0142\u0152\u0153"  # ASCII, and letters such as the sharp s
    "\u0391-\u03a1\u03a3-\u03a9\u03b1-\u03c9"  # Greek
    "\xb1\xd7\u2013\u2014\u2019\u2212\u221e\u2248\u2264\u2265]"  # dashes and signs
)
_PLAIN_ACCENT = re.compile("[A-Za-z][\u0300-\u0303\u0308\u030a\u030c\u0327]")
_LAST_WITH_A_MACRO = "\u017e"


def escaped(text: str) -> str:
    characters = unicodedata.normalize("NFC", printable(text))
    return re.sub(r"([-,])(?=\1)", r"\1{}", "".join(map(_character, characters)))  # which would be ligatures


def _character(character: str) -> str:
    if character in _OWN:
        return _OWN[character]
    has_accent = _PLAIN_ACCENT.fullmatch(unicodedata.normalize("NFD", character))
    if _IN_EVERY_FONT.match(character) or (has_accent and character <= _LAST_WITH_A_MACRO):
        return str(unicode_to_latex(character))
    return rf"\bpfkitchar{{{character}}}{{{ord(character):04X}}}"
