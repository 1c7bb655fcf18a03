"""A rule matches what `re` says it matches, although another engine runs it."""

import random
import re
import sys
import unicodedata

import pytest

from agent_otel.telemetry.privacy.patterns import translate

TEXTS = [
    "sk-abc_123 Bob@Example.com a{e} a{1, 2} aa [:alpha:] a] :] p] x-y x&y x~y x|y",
    "e\u0301 cafe\u0301 \u00b2\u0663\u2167 a\u203fb a\u200db \u0915\u093f \u24b6",
    "a\x1cb\x85c\xa0d\u2028e\u180ef\ufeffg\vh\r\ni\n",
    "\u0130\u0131iI \u017fsS \u212akK \u00df\u1e9e ss SS \u03c3\u03c2\u03a3 \u00b5\u03bc \ufb01 fi",
    "abAB \u00e9\u00c9 \ud83e \U0001f600 \U00010400\U00010428 aaab abab 'q' \"q\"\n\n",
]
RULES = [
    *(r"[[:alpha:]]+", r"a{e}", r"a{e<=1}", r"(?x) a{1, 2} # note", r"(?x)[ #]\ ", r"a{,2}"),
    *(r"[+--x]", r"[x&&y]", r"[x~~y]", r"[x||y]", r"[]a]+", r"[^]a]+", r"\N{DIGIT ONE}\062\x33"),
    *(r"\w+", r"\W+", r"\s+", r"\S+", r"\d+", r"\D+", r"[^\W\d]+", r"[\s\S]", r"[^\s\S]"),
    *(r"\b.", r".\B", r"^.", r".$", r"\A.", r".\Z", r".+", r"[\w.+-]+@[\w.-]+", "[\ud800-\udfff]"),
    *(r"i", r"[^i]", r"s+", r"ss", "\u00df", r"[a-z]+", r"[^a-z]+", "\u03c3", "\U00010400", "fi"),
    *(r"(?i:a)b", r"(?-i:a)b", r".(?a:\w+)", r"(?s:.)(?m:$)", r"(ab)\1", r"(?P<q>['\"]).*?(?P=q)"),
    *(r"(a)?(?(1)b|B)", r"(a)?(?(1)b)", r"(?<=a)b", r"(?<!a)b", r"a(?!)|b", r"a++b", r"(?>a|ab)a"),
    *(r"a*", r"a*?", r"|a", r"(?:a|)+b", r"[^a]|[^b]", r"[^\w]|[^\d]"),
]


def spans(pattern, text):
    return [match.span() for match in pattern.finditer(text) if match[0]]


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("flags", [0, re.I, re.A, re.A | re.I, re.M | re.S])
@pytest.mark.parametrize("rule", RULES)
def test_where_the_engines_differ_re_decides(rule, flags):
    pattern = re.compile(rule, flags)
    for text in TEXTS:
        assert spans(translate(pattern), text) == spans(pattern, text)


@pytest.mark.parametrize("rule", [r"\w+", r"\d+", r"\s+", r"(?i)[a-z\u0400-\u042f]+", r"(?i)\W+"])
def test_classes_agree_on_every_character_that_python_knows(rule):
    known = "".join(c for c in map(chr, range(sys.maxunicode)) if unicodedata.category(c) != "Cn")

    assert spans(translate(re.compile(rule)), known) == spans(re.compile(rule), known)


ATOMS = [*"abA1 .", r"\w", r"\W", r"\d", r"\s", "[ab]", "[^a]", r"[^\W1]", "\u00e9"]
POSITIONS = [r"\b", r"\B", "^", "$", "(?<=a)", r"(?<!\w)", "(?=b)", "(?!a)"]
REPEATS = ["", "", "", "?", "*", "+", "{2}", "{1,2}", "??", "*?", "+?"]


def random_rule(pick, depth=2):
    def piece():
        if pick.random() < 0.15:
            return pick.choice(POSITIONS)
        if depth and pick.random() < 0.3:
            opening = pick.choice(["(", "(?:", "(?i:", "(?>"])
            return f"{opening}{random_rule(pick, depth - 1)}){pick.choice(REPEATS)}"
        return pick.choice(ATOMS) + pick.choice(REPEATS)

    return "|".join(
        "".join(piece() for _ in range(pick.randint(1, 3))) for _ in range(pick.randint(1, 2))
    )


@pytest.mark.parametrize("seed", range(4))
def test_random_rules_agree(seed):
    pick = random.Random(seed)
    for _ in range(250):
        pattern = re.compile(random_rule(pick), pick.choice([0, re.I, re.A, re.M, re.S]))
        translated = translate(pattern)
        for _ in range(10):
            text = "".join(pick.choices("aabbA1 \n\u00e9\u00c9", k=8))
            assert spans(translated, text) == spans(pattern, text), (pattern, text)
