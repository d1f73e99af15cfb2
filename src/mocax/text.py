"""Left and right in captions and class names."""

import re
from collections.abc import Container, Iterable

__all__ = ["side_pairs", "swap_sides"]

_PARTS = (
    "(?:hand|arm|forearm|leg|foot|knee|elbow|shoulder|wrist|ankle|hip|heel|toe|thigh|shin|fist"
    "|palm|finger|thumb|ear|eye|side)"
)
# A word also ends at an underscore or a digit, and where camel case starts another.
_WORD = re.compile(
    r"(?:(?<![^\W\d_])|(?<=[a-z])(?=[A-Z]))"
    rf"(?ai:(?P<side>left|right)(?P<ending>most|wards?|wardly|{_PARTS}(?:s|ed)?)?"
    r"|(?P<article>an\s+(?=anti))?"
    r"(?P<turn>(?P<against>(?:counter|anti)[\s_-]*)?clock[\s_-]?wise)|(?P<short>c?cw))"
    r"(?:(?![^\W\d_])|(?<=[a-z])(?=[A-Z]))"
)
_GAP = re.compile(r"[\s_-]+|(?<=[a-z])(?=[A-Z])")
_OPPOSITE = {"left": "right", "right": "left", "cw": "ccw", "ccw": "cw", "l": "r", "r": "l"}
_OPPOSITE |= {"左": "右", "右": "左"}
# In Chinese and Japanese. Together the two mean "both sides", or "roughly".
_HAN_SIDE = re.compile("(?<![左右])[左右](?![左右])")
# How many characters on each side of a word can bear on its meaning.
_CONTEXT = 40

_OWNER = "(?:the|an?|his|her|their|its|my|your)"
# Verbs after which "right" is a direction, whatever follows.
_TURNS = (
    r"(?:turn|veer|pivot|spin|spun|rotat|twist|twirl|swivel|curv|lean|tilt|bear|straf|sidestep"
    r"|side step|sway|swerv|drift|bank|look|glanc|fac(?:e|ing)|sharp|slight|diagonal)\w*"
)
# Verbs that may also go "right past" or "right into" something.
_MOVES = (
    r"(?:walk|run|ran|jog|step|mov|go|went|jump|hop|shuffl|slid|stumbl|stagger|swing|swung|bend"
    r"|bent|kick|punch|shift|crawl|lung|dodg|wander|glid|head|skip|leap|march|dash|sprint|danc"
    r"|roll|circl|swip|wav|point|reach|stretch|push|pull|travel|limp|scoot|wobbl|weav|arc)\w*"
)
# What may stand between such a verb and its direction.
_HOW = (
    rf"(?: (?:{_OWNER}|{_PARTS}s?|head|body|torso|\d+°?|about|half|quarter|once|twice|bit|little"
    r"|hard|\w+ly))*"
)
_AMOUNTS = r"(?:degrees?|steps|paces?|met(?:er|re)s?|far|further|farther)"
_BE = r"(?:has|have|had|having|is|are|was|were|be|been|being|gets?|got)"
_STATES = (
    r"(?:standing|sitting|lying|laying|kneeling|hanging|dangling|resting|waiting|reeling|still"
    r"|motionless|open|empty|unbalanced|off balance|stunned|dazed)"
)
_WHEN = "(?:after|afterwards?|before|when|as|at|away from)"
_WHERE = (
    "(?:back|in front|in the|behind|above|below|beside|next to|under|underneath|over|up|down|into"
    "|onto|on|off|out|through|past|by|between|where|there|here|ahead)"
)

# What a word means, where @ stands for it: the first pattern that fits says whether it is a side.
_MEANINGS = {
    "right": [
        (False, r"(?<!slight )@ (?:angle[sd]?|triangles?|side up)\b"),
        (False, r"@ (?:him|her|them|it|one)sel(?:f|ves)\b"),
        (False, r"\bthe @ (?:way|time|moment|amount|place|spot)\b"),
        (True, rf"@ (?:{_PARTS}s?|of)\b|(?:\b{_OWNER}|\bto|\w's|\bleft,?(?: and| or| then)*) @"),
        (True, rf"@ {_WHERE}(?: of)?(?: {_OWNER})? left\b|\baround @ on\b"),
        (False, r"@ (?:away\b(?! from)|now\b|back (?:around|up|down|to|into|where)\b)"),
        (False, r"\b(?:all|just|it|that'?s|quite) @(?! \w)|(?:^|\b(?:is|feels?) )\W*all @"),
        (False, r"\b(?:stand\w*|stood|sit\w*|sat)(?: back)? up @|\b(?:look|star)\w* @ at\b"),
        (True, rf"\b{_TURNS}{_HOW} @|\b{_MOVES}{_HOW} @ {_WHEN}\b|(?:\b{_AMOUNTS}|°) @"),
        (False, rf"@ (?:{_WHEN}|{_WHERE})\b"),
    ],
    "left": [
        (False, rf"\b(?:{_BE}|(?<!right )and|but)(?: \w+ly)? @ {_STATES}\b(?! {_PARTS})"),
        (True, rf"@ (?:\w+ )?(?:{_PARTS}s?|feet|right)\b|(?:\b{_OWNER}|\bto|\w's|\b{_TURNS}) @"),
        (True, rf"\b{_MOVES} @|\bright,?(?: and| or| then)* @|(?<!nothing )(?<!nothing is )@ of\b"),
        (False, rf"\b(?:{_BE}|nothing|(?<!to )he|she|they) @"),
        (False, r"@ (?:off\b(?! of| the)|behind\b(?! \w)|alone\b)"),
        (False, rf"\b(?:person|man|woman|someone|who|and|then|just) @ (?:{_OWNER}|it|something)\b"),
    ],
}
_RULES = {
    word: [(is_side, re.compile(pattern)) for is_side, pattern in rules]
    for word, rules in _MEANINGS.items()
}

# In class names, these are sides only if the other classes show it.
_LETTER = re.compile(
    rf"(?<![A-Z])[LR](?=[^A-Za-z]|$|[A-Z][a-z]|{_PARTS}|start)|(?<![A-Za-z])[lr](?![A-Za-z])"
)
_FRAGMENT = re.compile(r"left|right|(?P<against>(?:anti|counter)[ _-]?)?clock", re.I | re.A)
# No direction starts with one of these.
_OTHER_LETTERS = "aeghijkopqstvwxyz"
_SHORT_TURN = re.compile(r"[a-z]{4}([ _-](?i:c?cw)|C?CW)(?![A-Za-z\d])|^(?i:c?cw)[ _-][a-z]{4}")
_BOTH_SIDES = re.compile(r"(left|right)[\s_-]*(and|or|&|/)[\s_-]*(left|right)", re.I)


def swap_sides(text: str) -> str:
    """Rewrite an English caption or class name so that it describes the mirrored motion.

    Left and right are exchanged, also inside words such as "leftmost" and "right-handed", and so
    are clockwise and counterclockwise. Letter case is kept. The words stay where they name no side,
    as in "upright", "right away", "right after" and "left off". Chinese and Japanese 左 and 右 are
    exchanged too.

    Args:
        text: A sentence, or a name such as "wave_left" or "LeftKick".

    Returns:
        The text with its sides swapped.

    Example:
        >>> mocax.text.swap_sides("Turns left, and stops right away")
        'Turns right, and stops right away'
    """
    swapped = _WORD.sub(_swapped, text)
    return swapped if text.isascii() else _HAN_SIDE.sub(lambda x: _OPPOSITE[x[0]], swapped)


def side_pairs(classes: Iterable[str]) -> dict[str, str]:
    """Find the mirror image of each class name that has a side.

    Args:
        classes: The names, such as those of `dataset.classes()`.

    Returns:
        A dict from each such name to its image. If an image is itself among `classes`, it is spelt
        as it is there. Short forms, as in "kick_L" and "swipeleft", count only if both sides are
        there.

    Example:
        >>> mocax.text.side_pairs(["walk", "wave left", "kick_L", "kick_R"])
        {'wave left': 'wave right', 'kick_L': 'kick_R', 'kick_R': 'kick_L'}
    """
    names = dict.fromkeys(classes)
    has_letters = any(_is_letter_of_a_side(name, names) for name in names)
    spelt = {_plain(name): name for name in names if _FRAGMENT.search(name) or _WORD.search(name)}
    pairs = {}
    for name in names:
        start = _with_other_letters(name) if has_letters else name
        image = swap_sides(start)
        guesses = (x for x in (image, _FRAGMENT.sub(_other_fragment, start)) if x != name)
        found = (x if x in names else spelt.get(_plain(x)) for x in guesses)
        if partner := next(filter(None, found), None):
            pairs[name] = partner
        elif image != name and (start != name or _has_one_side(name)):
            pairs[name] = image
    return pairs


def _has_one_side(name: str) -> bool:
    """The name "left and right" is its own image, and a stray "cw" may be initials or an id."""
    rest = _BOTH_SIDES.sub("both", name)
    if not _SHORT_TURN.search(rest):
        rest = re.sub("(?i)cw", "x", rest)
    return swap_sides(rest) != rest


def _is_letter_of_a_side(name: str, names: Container[str]) -> bool:
    """Whether its L or R has a twin, and is not one of an alphabet, as in sign language."""
    if (twin := _with_other_letters(name)) == name or twin not in names:
        return False
    others = (_LETTER.sub(y, name) for x in _OTHER_LETTERS for y in (x, x.upper()))
    return not any(other in names for other in others)


def _with_other_letters(name: str) -> str:
    return _LETTER.sub(lambda letter: _cased(_OPPOSITE[letter[0].lower()], letter[0]), name)


def _other_fragment(fragment: re.Match[str]) -> str:
    return "clock" if fragment["against"] else _OPPOSITE.get(fragment[0].lower(), "anticlock")


def _plain(name: str) -> str:
    """One spelling for "Turn counter-clockwise" and "turn_anticlockwise"."""
    return re.sub(r"[\s_-]", "", name.casefold()).replace("counterclock", "anticlock")


def _swapped(word: re.Match[str]) -> str:
    if turn := word["turn"]:
        opposite = _cased("clockwise" if word["against"] else "counterclockwise", turn)
        article = word["article"] or ""
        return article[:1] + article[2:] + opposite
    if not word["side"] or word["ending"] or _is_side(word):
        stem = word["side"] or word["short"]
        return _cased(_OPPOSITE[stem.casefold()], stem) + (word["ending"] or "")
    return word[0]


def _is_side(word: re.Match[str]) -> bool:
    (start, end), text = word.span(), word.string
    before, after = text[max(start - _CONTEXT, 0) : start], text[end : end + _CONTEXT]
    context = _GAP.sub(" ", f"{before.replace('@', '.')} @ {after.replace('@', '.')}").lower()
    rules = _RULES[word["side"].casefold()]
    return next((is_side for is_side, pattern in rules if pattern.search(context)), True)


def _cased(word: str, model: str) -> str:
    return word.upper() if model.isupper() else word.capitalize() if model[0].isupper() else word
