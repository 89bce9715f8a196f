"""Finds the tags, placeholders, addresses and entities in a line."""

import collections
import html
import html.entities
from collections.abc import Sequence
from typing import NamedTuple

import regex

# So that the time is linear, nothing that is left open is searched past the next of its kind.
_MARKUP = regex.compile(
    r"""
    (?P<block>
        <!--.*?(?:-->|\Z) | <!\[CDATA\[ | \]\]> | <![A-Za-z][^<>]*+> | <\?(?:(?!<\?).)*?\?>
      | (?i:<(?P<raw>script|style|pre|svg)(?&attributes)(?<!/)>.*?(?:</(?P=raw)>|\Z))
      | \{%(?:(?!\{%).)*?%\} | <%(?!=)(?:(?!<%).)*?%> | \{\{(?:[\#/^][^{}]*+|else)\}\}
      | (?<!\\)(?:\\[nrt])++ | \A\ *+(?:(?:\#{1,6}|[-*+•>]++|\[[\ x]\]|(?&item))\ ++)++ )
  | (?P<address> <(?:(?&url)|(?&email))> | (?&url) | (?&email) | (?&path) | (?&file)
      | (?<![\w@])@\w{2,}+ | (?<!\S)(?:--|/)[a-z][\w=-]++ )
  | (?P<placeholder>
        (?i:<(?P<code>code|kbd|samp|tt|var|math|ph|bpt|ept|xliff:g)(?&attributes)(?<!/)>
            (?:(?!<(?:(?P=code)|code|samp|math|ph|bpt|ept|xliff:g)\b).)*?</(?P=code)\s*>)
      | `[^`\s][^`\n]*+` | <%(?:(?!<%).)*?%> | [$%\#]?(?&braces) | <extra_id_\d++> | <mask>
      | (?<![\w$])\$[A-Za-z_]\w*+ | (?<![\w$])\$\d(?![\w$-]|[.,]\d|\ (?i:[a-z]+illion|thousand|hundred))
      | (?<!\d)%[A-Za-z_]\w++%(?!\w) | %[A-Z_][A-Z_\d]++%
      | (?<!\d)(?&printf) | (?&printf)(?!\w) | (?<![\d%])%\d(?![\d$]) | %%
      | (?<!\w)[A-Za-z][A-Za-z\d]*+(?:_[A-Za-z\d]++)++
      | (?:(?<!\w)(?:\d++|\p{L}{1,2}))?(?:<su[bp]>[-−+\d.]{1,8}</su[bp]>(?:\p{Lu}\p{Ll}?)*+)++ )
  | (?P<tag>
        (?!(?<=\w)<\w++(?:\ \w++)++>)<(?P<closes>/)?(?P<name>[A-Za-z_][\w:.-]*+|\d++(?=/?>))(?&attributes)>
      | !?\[(?=[^\[\]]*+\]\((?&target)\)) | (?P<closes>\])\((?&target)\) )
  | (?P<emphasis> (?<!\*)\*{1,3}+(?!\*) | (?<!_)_{1,3}+(?!_) | (?<!~)~~(?!~) )
  | (?P<entity> &(?:[A-Za-z][A-Za-z\d]*+|\#[0-9]{1,7}|\#[xX][0-9A-Fa-f]{1,6}); )
    (?(DEFINE)
        (?P<attributes> \s(?:"[^"]*+"|'[^']*+'|[^<>"']++){0,200}+ | \s[^<>]*+ | /? )
        (?P<braces> \{(?:[^{}]|\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*+\})*+\})*+\})*+\} )
        (?P<printf> %(?:\d++\$|\(\w++\))?[-+\#]?\d*+(?:\.\d++)?(?:ll?|hh?|z)?[sdifuxXeEgGcpr@] )
        (?P<target> (?:[^()\s]|\([^()\s]*+\))++(?:\ "[^"]*+")? )
        (?P<email> (?<![\p{Latin}\d_.+%-])[\p{Latin}\d_][\p{Latin}\d_.+%-]*+
            @[\p{Latin}\d-]++(?:\.[\p{Latin}\d-]++)++ )
        (?P<url> (?<![A-Za-z0-9])(?:[A-Za-z][A-Za-z0-9]*+://|www\.|mailto:)
            (?:[[^\s<>"`\\(){}\[\]]--[\p{P}--\p{ASCII}]] | \([^\s()<>]*+\) | \[[^\s\[\]<>]*+\] | (?&braces))+
            (?<![.,;:!?']) )
        (?P<item> \d{1,3}[.)](?!\ (?:J[aä]n|Feb|März|Apr|Mai\b|Ju[nl]i\b|Aug|Sep|Okt|Nov|Dez|\p{Ll})) )
        (?P<file> (?<![\w.-])[\w-]++(?:\.[\w-]++(?=\.\w))*+\.(?:com|org|net|edu|gov|io|de|fr|uk|pdf|txt|md
            |csv|tsv|json|ya?ml|xml|html?|css|js|py|sh|exe|zip|gz|docx?|xlsx?|pptx?
            |png|jpe?g|gif|svg|mp[34]|log|ini)\b(?:/[^\s<>"]*(?<![.,;:!?)]))? )
        (?P<path> (?:\b[A-Za-z]:|(?<!\S)\\|%\w++%)\\(?:[^\s\\/:<>",;%]++(?:\ [^\s\\/:<>",;%]++){0,3}+\\)*+
            (?:[^\s<>"]*(?<![.,;:!?)]))?
          | (?<![^\s("'])(?:~|\.\.?|/[\w.-]++)/[\w./-]*[\w/] )
    )""",
    regex.V1 | regex.VERBOSE | regex.DOTALL,
)
# Words and plain marks, in which there is no markup. This is far quicker to tell.
_PROSE = regex.compile(r"""[\p{L}"](?:[\p{L}\p{N} ,;'"?!]++|\b-\b|\.(?![^ "]))*+""")
_KINDS = ("block", "address", "placeholder", "tag", "emphasis", "entity")
_BLOCKS = regex.compile(  # the elements of HTML that no sentence runs through
    r"address|article|aside|blockquote|body|br|caption|d[dlt]|details|div|fieldset|figcaption|figure|footer"
    r"|form|h[1-6r]|head|header|html|legend|li|main|meta|nav|[ou]l|option|p|pre|script|section|select|style"
    r"|summary|t[dhr]|table|tbody|textarea|tfoot|thead|title"
)
_VOID = frozenset({"area", "col", "embed", "img", "input", "track", "wbr"})
_STYLES = frozenset({"b", "em", "font", "i", "mark", "s", "small", "strong", "sub", "sup", "u"})
_AS_A_WORD = regex.compile(r"(?<=\w )<\w+>(?=[ .,;:!?]|$)")  # such as <Enter>, if nothing closes it
_UNTRANSLATED = regex.compile(r"""(?i)\stranslate\s*=\s*["']?no\b|[\s"'=]notranslate\b""")


class Piece(NamedTuple):
    """A stretch of a line that the model does not get as it is."""

    start: int
    end: int
    kind: str  # block, open, close, void, address, placeholder, entity, "term" or "aligned term"
    name: str = ""  # of a tag; for an entity, the text that it means; for a term, its translation

    @property
    def is_tag(self) -> bool:
        return self.kind in ("block", "open", "close", "void")

    def moved(self, by: int) -> "Piece":
        return self._replace(start=self.start + by, end=self.end + by)


def find_markup(line: str) -> list[Piece]:
    """The line's markup, in order."""
    if _PROSE.fullmatch(line):
        return []
    pieces = _with_untranslated_whole(line, _paired(line, list(map(_piece, _MARKUP.finditer(line)))))
    found: list[Piece] = []
    closed = {piece.name for piece in pieces if piece.kind == "close"} | _STYLES
    for piece in pieces:
        last = found[-1] if found and found[-1].end == piece.start else None
        if piece.kind in ("open", "close", "void") and _BLOCKS.fullmatch(piece.name):
            piece = piece._replace(kind="block")
        elif piece.kind == "open" and piece.name not in closed and _AS_A_WORD.match(line, piece.start):
            piece = Piece(piece.start, piece.end, "placeholder")
        elif last and (last.kind, piece.kind) == ("close", "open"):
            # The texts of <a>home</a><a>contact</a> are apart, but <b>un</b><i>able</i> is one word.
            before, after = line[last.start - 1 : last.start], line[piece.end : piece.end + 1]
            touch = before.strip() and (after.isalnum() or after == "<")
            if after.isupper() or (touch and not {last.name, piece.name} & _STYLES):
                found[-1], piece = last._replace(kind="block"), piece._replace(kind="block")
        elif last and last.kind == piece.kind == "entity" and (last.name + piece.name).isspace():
            piece = found.pop()._replace(end=piece.end)
        found.append(piece)
    return found


def stays_whole(piece: str, trail: str) -> bool:
    """Whether a piece of markup would still be found alone with that text after it."""
    return (match := _MARKUP.match(piece + trail)) is not None and match[0] == piece


def masked(line: str, pieces: Sequence[Piece], word: str) -> str:
    """The line as prose of the same length. Each placeholder is `word`, with its last letter drawn out."""
    characters = list(line)
    for start, end, kind, name in pieces:
        shown = name if kind == "entity" else word if kind in ("address", "placeholder") else ""
        filler = " " if kind == "entity" else shown[-1:] or " "
        characters[start:end] = shown.ljust(end - start, filler)[: end - start]
    return "".join(characters)


def _piece(match: regex.Match[str]) -> Piece:
    kind, name = next(kind for kind in _KINDS if match[kind]), (match["name"] or "").lower()
    if kind == "tag":
        kind = "close" if match["closes"] else "void" if match[0].endswith("/>") or name in _VOID else "open"
    elif kind == "entity":
        name = html.unescape(match[0]) if "#" in match[0] else html.entities.html5.get(match[0][1:], "")
        kind = kind if name else "placeholder"
    return Piece(match.start(), match.end(), kind, match[0] if kind == "emphasis" else name)


def _paired(line: str, pieces: list[Piece]) -> list[Piece]:
    """Makes tags of Markdown's marks of emphasis where one opens and one closes. Any other is text."""
    opened: dict[str, int] = {}
    for place, piece in enumerate(pieces):
        if piece.kind == "emphasis":
            before, after = (
                line[piece.start - 1 : piece.start].strip(),
                line[piece.end : piece.end + 1].strip(),
            )
            may_be_inside = piece.name == "**"  # but not the signs of 2*3*4 or a_b_c
            if piece.name in opened and before and (may_be_inside or not after.isalnum()):
                first = opened.pop(piece.name)
                pieces[first], pieces[place] = (
                    pieces[first]._replace(kind="open"),
                    piece._replace(kind="close"),
                )
            elif after and (may_be_inside or not before.isalnum()):
                opened[piece.name] = place
    return [piece for piece in pieces if piece.kind != "emphasis"]


def _with_untranslated_whole(line: str, pieces: Sequence[Piece]) -> list[Piece]:
    """Makes one piece of each element that has translate="no" or the class notranslate."""
    found: list[Piece] = []
    opened = collections.defaultdict[str, list[Piece]](list)
    for piece in pieces:
        if piece.kind == "open":
            opened[piece.name].append(piece)
        elif piece.kind == "close" and opened[piece.name]:
            first = opened[piece.name].pop()
            if _UNTRANSLATED.search(line, first.start, first.end):
                start = first.start
                while found and found[-1].end > start:
                    start = min(start, found.pop().start)
                piece = Piece(start, piece.end, "block" if _BLOCKS.fullmatch(piece.name) else "placeholder")
        found.append(piece)
    return found
