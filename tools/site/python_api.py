"""Adjusts what Griffe reads from the package and its stubs, for the Python reference."""

import copy
from typing import Any

import griffe


def add_overloaded(scope: Any) -> None:
    """Griffe lists an overloaded function only by its implementation, which a stub lacks."""
    for name, overloads in scope.overloads.items():
        if overloads and name not in scope.members:
            function = copy.copy(overloads[0])
            function.overloads = overloads
            scope.set_member(name, function)


class PythonApi(griffe.Extension):
    def on_package(self, *, pkg: Any, **_: Any) -> None:
        for stub in (pkg["_native"], pkg["_ops"]):
            for scope in (stub, *stub.classes.values()):
                if not scope.is_alias:
                    add_overloaded(scope)
        # The ops have a page of their own.
        for name in pkg["_ops"].members.keys() & pkg.members.keys():
            pkg.del_member(name)
