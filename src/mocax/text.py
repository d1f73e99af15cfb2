"""Left and right in English captions and class names."""

import re
from collections.abc import Iterable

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
_OPPOSITE = {"left": "right", "right": "left", "cw": "ccw", "ccw": "cw"}
# How many characters on each side of a word can bear on its meaning.
_CONTEXT = 40

_OWNER = "(?:the|an?|his|her|their|its|my|your)"
_TURNS = (
    r"(?:turn|veer|pivot|spin|spun|rotat|twist|curv|lean|tilt|bear|strafe|sidestep|sway|look"
    r"|fac(?:e|ing)|sharp|slight|diagonal)\w*"
)
_MOVES = (
    r"(?:walk|run|ran|jog|step|mov|go|went|jump|hop|shuffl|slid|stumbl|stagger|swing|bend|kick"
    r"|punch|shift|crawl|lung|dodg)\w*"
)
_WHEN = "(?:after|afterwards?|before|when|as|at|away from)"
_WHERE = (
    "(?:back|in front|in the|behind|above|below|beside|next to|under|underneath|over|up|down|into"
    "|onto|on|off|out|through|past|by|between|where|there|here|ahead)"
)

# What a word means, where @ stands for it: the first pattern that fits says whether it is a side.
_MEANINGS = {
    "right": [
        (False, r"@ (?:angle[sd]?|triangles?|side up|(?:him|her|them|it|one)sel(?:f|ves))\b"),
        (False, r"\bthe @ (?:way|time|moment|amount)\b"),
        (True, rf"@ {_PARTS}s?\b|(?:\b{_OWNER}|\bto|\w's|\bleft,?(?: and| or| then)*) @"),
        (True, rf"@ {_WHERE}(?: of)?(?: {_OWNER})? left\b"),
        (False, r"@ (?:away\b(?! from)|now\b|back (?:around|up|down|to|into|where)\b)"),
        (False, r"\b(?:all|just|it|(?:stand\w*|stood|sit\w*|sat)(?: back)? up) @(?! \w)"),
        (False, r"\b(?:stand\w*|stood|sit\w*|sat)(?: back)? up @"),
        (True, rf"\b{_TURNS} @|\b{_MOVES} @ {_WHEN}\b"),
        (False, rf"@ (?:{_WHEN}|{_WHERE})\b"),
    ],
    "left": [
        (True, rf"@ (?:\w+ )?(?:{_PARTS}s?|feet|right)\b|(?:\b{_OWNER}|\bto|\w's|\b{_TURNS}) @"),
        (True, rf"\b{_MOVES} @|\bright,?(?: and| or| then)* @"),
        (False, r"\b(?:has|have|had|having|is|are|was|were|be|been|being|nothing|he|she|they) @"),
        (False, r"@ (?:off\b(?! of| the)|behind\b(?! \w)|alone\b)"),
        (False, r"\b(?:person|man|woman|someone|who|and|then|just) @ (?:the|his|her|their|it)\b"),
    ],
}
_RULES = {
    word: [(is_side, re.compile(pattern)) for is_side, pattern in rules]
    for word, rules in _MEANINGS.items()
}


def swap_sides(text: str) -> str:
    """Rewrite an English caption or class name so that it describes the mirrored motion.

    Left and right are exchanged, also inside words such as "leftmost" and "right-handed", and so
    are clockwise and counterclockwise. Letter case is kept. The words stay where they name no side,
    as in "upright", "right away", "right after" and "left off".

    Args:
        text: A sentence, or a name such as "wave_left" or "LeftKick".

    Returns:
        The text with its sides swapped.

    Example:
        >>> mocax.text.swap_sides("Turns left, and stops right away")
        'Turns right, and stops right away'
    """
    return _WORD.sub(_swapped, text)


def side_pairs(classes: Iterable[str]) -> dict[str, str]:
    """Find the mirror image of each English class name that has a side.

    Args:
        classes: The names, such as those of `dataset.classes()`.

    Returns:
        A dict for `MotionDataset.with_mirrored_labels`. If an image is itself among `classes`, it
        is spelt as it is there.

    Example:
        >>> mocax.text.side_pairs(["walk", "wave left"])
        {'wave left': 'wave right'}
    """
    images = {name: image for name in classes if (image := swap_sides(name)) != name}
    # Swapping twice gives one spelling for "anticlockwise" and "counter-clockwise".
    spelt = {swap_sides(image).casefold(): name for name, image in images.items()}
    return {
        name: image if image in images else spelt.get(image.casefold(), image)
        for name, image in images.items()
    }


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
