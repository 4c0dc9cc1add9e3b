import random

import pytest

from forklib import edits
from forklib.errors import ForkError

pytestmark = pytest.mark.unit

LINES = ["", "  ", "x = 1", "    x = 1", "\tx = 1", "+plus", "=3,1", "@@ 1,1", "---", "é ü", "cr\r", "a\x0cb", "end "]


def stored(old, new):
    return list(edits.between("nemo/a.py", old.encode(), new.encode()).lines())


def mutate(lines, draw):
    lines = list(lines)
    for _ in range(draw.randint(1, 4)):
        start = draw.randint(0, len(lines))
        end = draw.randint(start, min(start + 5, len(lines)))
        block = lines[start:end]
        lines[start:end] = draw.choice(
            [[], ["    " + line for line in block], [line[2:] for line in block], block[::-1], block * 2, ["ours"]]
        )
    return lines


@pytest.mark.parametrize("seed", range(5))
def test_random_edits_survive_storage_and_hold_no_old_line(seed):
    draw = random.Random(seed)
    for _ in range(200):
        old = [draw.choice([*LINES, f"    line {number}"]) for number in range(draw.randint(0, 25))]
        before, after = "\n".join(old), "\n".join(mutate(old, draw))
        text = "\n".join(stored(before, after))
        (parsed,) = edits.parse(text.split("\n"), "a.patch", 1)
        assert parsed.apply(before.encode()) == after.encode()
        spelled = {line[1:].lstrip(" ") for line in text.split("\n") if line.startswith("+") and line[1:].strip()}
        assert not spelled & {line.lstrip(" ") for line in old}


def test_indented_block_is_a_reference_with_its_scope():
    old = "class A:\n    def run(self):\n        first()\n\n        second()\n"
    new = "class A:\n    def run(self):\n        with lock:\n            first()\n\n            second()\n"
    hunks = ["@@ 3,1 A.run", "+        with lock:", "=3,1 +4", "@@ 5,1 A.run", "=5,1 +4"]
    assert stored(old, new)[1:] == hunks


def test_edits_refuse_another_file_and_their_own_damage():
    lines = stored("a\n", "b\n")
    with pytest.raises(ForkError, match=r"nemo/a\.py has sha256"):
        edits.parse(lines, "a.patch", 1)[0].apply(b"c\n")
    with pytest.raises(ForkError, match="don't give the file that was saved"):
        edits.parse([*lines, "+more"], "a.patch", 1)[0].apply(b"a\n")
    with pytest.raises(ForkError, match=r"a\.patch:13: '<<<<<<< HEAD' is not an edit"):
        edits.parse([*lines, "<<<<<<< HEAD"], "a.patch", 10)
