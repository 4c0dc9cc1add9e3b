"""A file with only some of the patches that change it."""

import pytest

from forklib.replay import Overlap, replayed

pytestmark = pytest.mark.unit

UPSTREAM = "from a import b\n\nNAMES = [b]\n\n\ndef run():\n    b()\n"


def second_alone(first, second, original=UPSTREAM):
    """Each patch is a list of (old, new) pairs."""
    text, versions = original, []
    for name, pairs in (("first", first), ("second", second)):
        for old, new in pairs:
            assert old in text
            text = text.replace(old, new, 1)
        versions.append((name, text))
    return replayed(original, versions, {"second"}, is_python=True)


def test_entries_on_one_line():
    text = second_alone([("[b]", "[b, 1]"), ("import b", "import b, c")], [("1]", "1, 2]"), ("b, c", "b, c, d")])
    assert text == UPSTREAM.replace("[b]", "[b, 2]").replace("import b", "import b, d")


def test_import_that_another_patch_added_first_comes_along():
    first = [("import b\n", "import b\nfrom ours import x, y\n"), ("[b]", "[x, y]")]
    text = second_alone(first, [("    b()", "    y()")])
    assert text == UPSTREAM.replace("import b\n", "import b\nfrom ours import y\n").replace("b()", "y()")


def test_import_that_replaces_a_class_stays_with_its_patch():
    original = UPSTREAM + "\n    class Box: ...\n\n    return Box\n"
    first = [("import b\n", "import b\nfrom ours import Box\n"), ("    class Box: ...\n\n", "")]
    assert second_alone(first, [("[b]", "[]")], original) == original.replace("[b]", "[]")


def test_functions_added_at_the_end_of_our_module():
    def module(*names):
        imports = "".join(f"import {name}\n" for name in names)
        functions = "".join(f"\n\ndef use_{name}():\n    {name}.go()\n    return None\n" for name in names)
        return f"{imports}\n__all__ = {[f'use_{name}' for name in names]}\n{functions}"

    versions = [("a", module("a")), ("b", module("a", "b")), ("c", module("a", "b", "c"))]
    assert replayed("", versions, {"a", "c"}, is_python=True) == module("a", "c")


@pytest.mark.parametrize(
    "second",
    [[("one()", "once()")], [("    one()\n", "")], [("    one()\n", "    one()\n    more()\n")]],
    ids=["changed", "removed", "added inside"],
)
def test_change_to_the_code_of_a_missing_patch_is_refused(second):
    with pytest.raises(Overlap) as raised:
        second_alone([("    b()\n", "    one()\n    two()\n    b()\n")], second)
    assert (raised.value.patch, raised.value.author) == ("second", "first")
