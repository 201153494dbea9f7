"""Tuples, lists and dicts of arrays, as a flat list and a form that JSON can hold."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

ARRAY = "array"
CONSTANTS = bool, int, float, str, type(None)


def form_of(tree: Any, name: str, is_array: Callable[[Any], bool]) -> Any:
    if is_array(tree):
        return ARRAY
    if isinstance(tree, CONSTANTS):
        return ["constant", tree]
    if isinstance(tree, Mapping) and all(isinstance(key, CONSTANTS) for key in tree):
        return ["dict", [[key, form_of(tree[key], f"{name}[{key!r}]", is_array)] for key in tree]]
    if isinstance(tree, (tuple, list)):
        items = [[i, form_of(item, f"{name}[{i}]", is_array)] for i, item in enumerate(tree)]
        return ["list" if isinstance(tree, list) else "tuple", items]
    raise TypeError(
        f"{name} is of type {type(tree).__name__}, but a file holds only tensors, numbers and "
        "strings, and tuples, lists and dicts of them. Wrap the model in one that takes and "
        "returns those"
    )


def names_in(form: Any, name: str) -> Iterator[str]:
    if form == ARRAY:
        yield name
    elif form[0] != "constant":
        for key, inner in form[1]:
            yield from names_in(inner, f"{name}[{key!r}]")


def arrays_in(tree: Any, form: Any, name: str) -> Iterator[Any]:
    if form == ARRAY:
        yield tree
    elif form[0] == "constant":
        if not isinstance(tree, CONSTANTS) or tree != form[1]:
            raise ValueError(f"{name} is {tree!r:.80}; it must be {form[1]!r}, as in the export")
    else:
        keys = [key for key, _ in form[1]]
        if form[0] == "dict" and not (isinstance(tree, Mapping) and set(tree) >= set(keys)):
            raise TypeError(f"{name} must be a dict with the keys {keys}")
        if form[0] != "dict" and not (isinstance(tree, (tuple, list)) and len(tree) == len(keys)):
            raise TypeError(f"{name} must be a {form[0]} of {len(keys)}")
        for key, inner in form[1]:
            yield from arrays_in(tree[key], inner, f"{name}[{key!r}]")


def nested(form: Any, arrays: Iterator[Any]) -> Any:
    if form == ARRAY:
        return next(arrays)
    kind, items = form
    if kind == "constant":
        return items
    made = {key: nested(inner, arrays) for key, inner in items}
    return made if kind == "dict" else (list if kind == "list" else tuple)(made.values())
