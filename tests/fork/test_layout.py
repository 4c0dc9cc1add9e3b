"""What the layout of our modules promises: old paths work, `__all__` is true, and a row's way stays short."""

import ast
import importlib
import inspect
import sys
from operator import attrgetter
from pathlib import Path

import pytest

from tests.collections.asr.ranks.layouts import Corpus
from tests.collections.asr.ranks.models import build
from tests.fork import released_names
from tests.fork.made_up import ROOT
from tests.fork.stock import on_stock
from tests.multirank import run_ranks

pytestmark = pytest.mark.integration


def broken_names():
    broken = []
    for module, name, arguments in released_names.recorded():
        try:
            found = attrgetter(name)(importlib.import_module(module))
        except (ImportError, AttributeError) as error:
            broken.append(f"{module}: {error}")
            continue
        if arguments and [one for one in inspect.signature(found).parameters if one in arguments] != arguments:
            broken.append(f"{module}.{name} took {arguments}")
    return broken


def test_every_released_name_imports_from_its_old_path_with_its_old_arguments():
    assert len(released_names.recorded()) > 600
    assert run_ranks(1, broken_names) == [[]]


def names_of_packages():
    """What importing the ASR collection leaves in each of NeMo's packages."""
    importlib.import_module("nemo.collections.asr")
    packages = {name: one for name, one in sys.modules.items() if name.startswith("nemo") and hasattr(one, "__path__")}
    return {f"{name}.{member}" for name, one in packages.items() for member in dir(one) if member[0] != "_"}


def test_packages_have_every_name_that_they_have_on_stock():
    [ours], [theirs] = run_ranks(1, names_of_packages), run_ranks(1, names_of_packages, **on_stock())
    assert len(theirs) > 800 and theirs - ours == set()


def test_every_module_lists_its_public_functions_and_classes():
    for file in ROOT.glob("nemo/**/[!_]*.py"):
        body = ast.parse(file.read_text()).body
        (listed,) = [ast.literal_eval(node.value) for node in body if ast.unparse(node).startswith("__all__")]
        defined = {node.name for node in body if isinstance(node, ast.FunctionDef | ast.ClassDef)}
        assert {name for name in defined if name[0] != "_"} <= set(listed), file


def files_called_for_a_batch(data):
    model, called = build("ctc"), set()
    sys.setprofile(lambda frame, *_: called.add(frame.f_code.co_filename))
    model.setup_training_data(data)
    next(iter(model.train_dataloader()))
    sys.setprofile(None)
    return called


def test_plain_row_passes_through_fifteen_of_our_modules_at_most(tmp_path):
    [called] = run_ranks(1, files_called_for_a_batch, Corpus(tmp_path, 8).plain(8))
    ours = [path for path in called if Path(path).resolve().is_relative_to(ROOT / "nemo")]
    assert 0 < len(ours) <= 15, sorted(ours)
