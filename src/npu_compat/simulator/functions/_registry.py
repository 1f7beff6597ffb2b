"""How a formula is declared, and how its annotations say what CANN's function takes."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, Union

from ...helpers import kernels

Formula = TypeVar("Formula", bound=Callable[..., Any])

# A plain `int` is C's int64_t, and a plain `float` is its double.
Float32 = float
Int32 = int
Int8 = int
#: An aclScalar.
Number = Union[bool, int, float, complex]

#: native/dispatch/functions.cpp reads each argument by its letter. An object says what it is.
_OBJECT, DTYPE = "o", "t"
_LETTERS = {
    "float": "d",
    "Float32": "f",
    "int": "l",
    "Int32": "i",
    "Int8": "c",
    "bool": "b",
    "str": "s",
    "torch.dtype": DTYPE,
    **dict.fromkeys(["Tensor", "Number", "number", "list", "List"], _OBJECT),
}


class Function(NamedTuple):
    formula: Callable[..., Any]
    #: One for each argument: the formula's own, and then the tensors that take its results.
    letters: str
    inputs: int
    #: Whether the result goes to the first argument.
    is_in_place: bool = False
    #: ATen's operator, such as "aten::mm", if it is all that the formula calls in float32.
    overload: str = ""


_functions: dict[str, Function] = {}


def _letter_of(annotation: str) -> str:
    """For an annotation of ours or a type in a schema of torch's, such as "list[int] | None"."""
    first_word = re.split(r"[^\w.]", annotation.removeprefix("Optional["))[0]
    return _LETTERS[first_word]


def declare(
    name: str, formula: Callable[..., Any], types: list[str], results: int, overload: str = ""
) -> None:
    if f"aclnn{name}" in _functions:
        raise ValueError(f"aclnn{name} has two formulas")
    letters = "".join(map(_letter_of, types))
    _functions[f"aclnn{name}"] = Function(
        formula, letters + _OBJECT * results, len(letters), overload=overload
    )


def function(*names: str) -> Callable[[Formula], Formula]:
    """Declare the formula of some aclnn functions, such as "Add" for aclnnAdd.

    Its parameters are the function's, in order. What it returns is written to the tensors that
    follow them, but for a None. One that returns nothing writes to its own arguments.
    """

    def decorate(formula: Formula) -> Formula:
        *types, returned = formula.__annotations__.values()
        results = 0 if returned == "None" else returned.count(",") + 1
        for name in names:
            declare(name, formula, types, results)
        return formula

    return decorate


def declare_as(
    name: str, overload: str, wrap: Callable[..., Any] | None = None, is_plain: bool = True
) -> None:
    """Declare a function that has the arguments and the meaning of one of ATen's operators.

    It is plain if `wrap` changes nothing while the tensors are all in float32.
    """
    operator = kernels.overload_of(f"aten::{overload}")
    if operator is None:  # In an old torch, whose torch_npu does not call the function.
        return
    parameters = operator._schema.arguments
    keywords = [parameter.name for parameter in parameters if parameter.kwarg_only]
    positional = len(parameters) - len(keywords)

    def formula(*arguments: Any) -> Any:
        return operator(*arguments[:positional], **dict(zip(keywords, arguments[positional:])))

    types = [str(parameter.type) for parameter in parameters]
    chosen = formula if keywords else operator
    results = len(operator._schema.returns)
    shortcut = operator.name() if is_plain and results == 1 else ""
    declare(name, wrap(chosen) if wrap else chosen, types, results, shortcut)


def every_function() -> dict[str, Function]:
    """CANN's aclnnInplaceAdd is its aclnnAdd without the result, and so are the others."""
    twins = {
        name.replace("aclnn", "aclnnInplace"): it._replace(
            letters=it.letters[:-1], is_in_place=True
        )
        for name, it in _functions.items()
        if len(it.letters) == it.inputs + 1
    }
    return {**twins, **_functions}
