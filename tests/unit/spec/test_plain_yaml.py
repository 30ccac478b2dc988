"""Whatever the quick reader takes, it must read as the full YAML 1.2 loader does."""

import random
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from wardcast.spec.loading import MAX_YAML_VALUES, load_yaml
from wardcast.spec.plain_yaml import UnusualYamlError, read_plain_yaml

SHIPPED = Path(__file__).parents[3] / "wardcast/shipped"
SNIPPETS = [
    "a: &x {b: [1, 2.5, no], c: 'it''s'}\nd:\n  <<: *x\n  c: \"two\\n words\"\n",
    "a:\n  - b: ~\n    c: >-\n      folded\n      text\n\n  - |\n    kept\n  - [x y, {p: q}]  # note\n",
    "a: plain\n  goes on\nb: {url: http://x.org/a|b, c: [-1e3, 010],\n  d: é}\n",
    "- &n 1\n- *n\n- - a\n  - 'b\n    c'\n- {a, b: }\n",
]
INSERTIONS = [
    *" \n\t\r:?,-#&*!|>'\"[]{}%@`\\._+=~0e\xa0\x85\ufeff\x07😀",
    *("\r\n", ": ", "? ", "- ", "\n  ", "\n\n", " #", "<<", "---", "...", "!!str ", "&x ", "*x", "\\/", "\\x41"),
    *("0x1F", "0o7", "1_0", ".inf", ".5", "2020-01-02", "12:30", "true", "null", "on", "a", "1"),
]


def load_in_full(text):
    return YAML(typ="safe", pure=True).load(text)


def test_every_shipped_file_is_plain_and_read_alike():
    for path in SHIPPED.rglob("*.yaml"):
        text = path.read_text(encoding="utf-8")
        assert repr(read_plain_yaml(text, MAX_YAML_VALUES)) == repr(load_in_full(text)), path


def draw_damaged_text(generator):
    text = generator.choice(SNIPPETS)
    for _ in range(generator.randint(1, 3)):
        place = generator.randrange(len(text) + 1)
        text = text[:place] + generator.choice(["", *INSERTIONS]) + text[place + generator.choice([0, 0, 1, 2, 5]) :]
    return text


def test_damaged_text_is_read_alike_or_left_to_the_full_loader():
    generator = random.Random(0)
    read_count = 0
    for _ in range(3000):
        text = draw_damaged_text(generator)
        try:
            content = read_plain_yaml(text, MAX_YAML_VALUES)
        except UnusualYamlError:
            continue
        read_count += 1
        assert repr(content) == repr(load_in_full(text)), text
    assert read_count > 500


@pytest.mark.parametrize("text", ["a: 0x1F", "a: 2020-01-02", "a: !!str 1", "%YAML 1.1\n---\na: no", "", "a: .inf"])
def test_unusual_text_is_still_read(text):
    assert load_yaml(text, "model.yaml", "model file") == load_in_full(text)
