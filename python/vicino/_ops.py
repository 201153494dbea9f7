"""The operators of the C++ registry. Their signatures are in _ops.pyi, which is generated."""

from vicino import _core


class Operators:
    """Has a function for each operator."""


eager = Operators()  # these go straight to C++
vars(eager).update({name: operator.run for name, operator in _core.operators.items()})
