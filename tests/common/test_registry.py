import textwrap

import pytest

from bpfkit.common.registry import Registry
from bpfkit.errors import BpfkitError

INTERFACE = """
    import abc
    from bpfkit.common.registry import Registered
    class Fruit(Registered):
        @abc.abstractmethod
        def colour(self): ...
"""


@pytest.fixture
def fruits(tmp_path, monkeypatch):
    package = tmp_path / tmp_path.name
    package.mkdir()
    (package / "__init__.py").write_text(textwrap.dedent(INTERFACE))
    monkeypatch.syspath_prepend(tmp_path)

    def with_modules(**bodies):
        for name, body in bodies.items():
            (package / f"{name}.py").write_text(f"from . import Fruit\nclass It(Fruit):\n    {body}\n")
        return Registry(package.name)

    return with_modules


def test_modules_are_found_by_name_and_come_in_order(fruits):
    registry = fruits(apple="colour = 'red'", plum="order, colour = 1, 'blue'", _shared="pass")
    assert [(fruit.name, fruit.colour) for fruit in registry] == [("plum", "blue"), ("apple", "red")]
    assert registry.get("pear") is None


def test_a_module_that_lacks_a_method_fails_to_load(fruits):
    with pytest.raises(BpfkitError, match=r"\.apple cannot be loaded: It lacks colour"):
        fruits(apple="pass")["apple"]
