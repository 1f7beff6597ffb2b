"""Which calls of an operator are meant, as data that C++, Python and a report can all test.

    Operand("self", dtypes="float64") & ~Given("weight")

A name is that of an argument in the operator's schema. It may end in "?" if some of the operators
or releases lack it. Dtypes and memory formats have torch's names. Nothing here imports torch.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

#: In place of an argument's name: every argument but those for `out=`.
ANY = "any operand"
#: In place of an argument's name: the first tensor of the call.
FIRST = "the first operand"
#: torch's own limit.
MOST_DIMENSIONS = 64

FLOATS = "float32 float16 bfloat16"
INTEGERS = "int64 int32 int16 int8 uint8"
UNSIGNED = "uint16 uint32 uint64"
FLOAT8 = "float8_e4m3fn float8_e5m2"
COMPLEX = "complex32 complex64 complex128"
#: Those that torch_npu can hold. They may be named even where torch is too old to have them.
DTYPES = tuple(f"{FLOATS} float64 {INTEGERS} {UNSIGNED} bool {COMPLEX} {FLOAT8}".split())


@dataclass
class Call:
    """One call. A tensor in it is torch's, or anything that answers the same questions."""

    #: By their names, in the schema's order.
    inputs: Mapping[str, Any]
    outputs: Mapping[str, Any] = field(default_factory=dict)
    #: The operators whose kernels have led to it.
    within: Collection[str] = ()
    default_dtype: str = "float32"
    records_gradients: bool = True
    is_deterministic: bool = False

    def __post_init__(self) -> None:
        self._operands = _dense_tensors(self.inputs.values())

    def value_of(self, argument: str) -> Any:
        name = argument.removesuffix("?")
        return self.inputs[name] if name in self.inputs else self.outputs.get(name)

    def tensors_of(self, argument: str) -> list[Any]:
        if argument == ANY:
            return self._operands
        if argument == FIRST:
            return (self._operands or _dense_tensors(self.outputs.values()))[:1]
        return _dense_tensors([self.value_of(argument)])


def _dense_tensors(values: Iterable[Any]) -> list[Any]:
    tensors = []
    for value in values:
        if isinstance(value, (list, tuple)):
            tensors += _dense_tensors(value)
        elif not getattr(value, "is_nested", True) and _cached_name_of(value.layout) == "strided":
            tensors.append(value)
    return tensors


def name_of(value: object) -> str:
    """For `torch.float64`, "float64"."""
    return str(value).removeprefix("torch.")


#: The same for a dtype or a layout, which each call asks for.
_cached_name_of = functools.cache(name_of)


def _either(names: list[str]) -> str:
    return " or ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _quoted(argument: str) -> str:
    return argument if argument in (ANY, FIRST) else f"`{argument.removesuffix('?')}`"


class Condition:
    """Conditions are joined with `&` and `|`, and negated with `~`. `str` gives one in words."""

    def holds(self, call: Call) -> bool:
        raise NotImplementedError

    def atoms(self) -> Iterator[Condition]:
        """Those that it is joined from."""
        yield self

    def replacing(self, replace: Callable[[Condition], Condition]) -> Condition:
        """The same, with what the function gives for each atom."""
        return replace(self)

    def arguments(self) -> tuple[str, ...]:
        """The names that an atom mentions."""
        return ()

    def __and__(self, other: Condition) -> Condition:
        return all_of(self, other)

    def __or__(self, other: Condition) -> Condition:
        return any_of(self, other)

    def __invert__(self) -> Condition:
        return {ALWAYS: NEVER, NEVER: ALWAYS}.get(self, Not(self))


@dataclass(frozen=True)
class _Joined(Condition):
    parts: tuple[Condition, ...]

    def atoms(self) -> Iterator[Condition]:
        for part in self.parts:
            yield from part.atoms()

    def _in_words(self, conjunction: str) -> str:
        words = [f"({part})" if isinstance(part, _Joined) else str(part) for part in self.parts]
        return f" {conjunction} ".join(words)


class AllOf(_Joined):
    def holds(self, call: Call) -> bool:
        return all(part.holds(call) for part in self.parts)

    def replacing(self, replace: Callable[[Condition], Condition]) -> Condition:
        return all_of(*(part.replacing(replace) for part in self.parts))

    def __str__(self) -> str:
        return self._in_words("and") or "always"


class AnyOf(_Joined):
    def holds(self, call: Call) -> bool:
        return any(part.holds(call) for part in self.parts)

    def replacing(self, replace: Callable[[Condition], Condition]) -> Condition:
        return any_of(*(part.replacing(replace) for part in self.parts))

    def __str__(self) -> str:
        return self._in_words("or") or "never"


ALWAYS: Condition = AllOf(())
NEVER: Condition = AnyOf(())


def _joined(kind: type[_Joined], decisive: Condition, parts: tuple[Condition, ...]) -> Condition:
    flat: list[Condition] = []
    for part in parts:
        flat += part.parts if isinstance(part, kind) else [part]
    if decisive in flat:
        return decisive
    distinct = tuple(dict.fromkeys(flat))
    return distinct[0] if len(distinct) == 1 else kind(distinct)


def all_of(*parts: Condition) -> Condition:
    return _joined(AllOf, NEVER, parts)


def any_of(*parts: Condition) -> Condition:
    return _joined(AnyOf, ALWAYS, parts)


@dataclass(frozen=True)
class Not(Condition):
    part: Condition

    def holds(self, call: Call) -> bool:
        return not self.part.holds(call)

    def atoms(self) -> Iterator[Condition]:
        return self.part.atoms()

    def replacing(self, replace: Callable[[Condition], Condition]) -> Condition:
        return ~self.part.replacing(replace)

    def __str__(self) -> str:
        return f"not ({self.part})"


def _has_a_tangent(tensor: Any) -> bool:
    """Below autograd it has none, and to ask would raise."""
    torch: Any = sys.modules["torch"]
    if not torch.is_tensor(tensor):
        return bool(tensor.has_a_tangent)
    autograd = torch._C.DispatchKey.AutogradFunctionality
    if torch._C._dispatch_tls_is_dispatch_key_excluded(autograd):
        return False
    return torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None


#: What `Operand` can ask of a tensor. _core/takeover/gate.cpp has the same names.
TRAITS: dict[str, Callable[[Any, Call], bool]] = {
    "on_npu": lambda tensor, _: tensor.device.type == "npu",
    "on_cpu": lambda tensor, _: tensor.device.type == "cpu",
    "non_contiguous": lambda tensor, _: not tensor.is_contiguous(),
    "conjugated": lambda tensor, _: tensor.is_conj(),
    "negated": lambda tensor, _: tensor.is_neg(),
    "empty": lambda tensor, _: any(size == 0 for size in tensor.shape),
    "batched": lambda tensor, _: any(size != 1 for size in tensor.shape[:-2]),
    "wanting_a_gradient": lambda tensor, call: tensor.requires_grad and call.records_gradients,
    "having_a_tangent": lambda tensor, _: _has_a_tangent(tensor),
    "without_memory": lambda tensor, _: tensor._is_zerotensor(),
}


@dataclass(frozen=True)
class Operand(Condition):
    """The argument has a dense tensor that is all of this. A number is no tensor."""

    argument: str = ANY
    #: Any of these, with spaces between. If it is empty, any at all.
    dtypes: str = ""
    least_dimensions: int = 0
    most_dimensions: int = MOST_DIMENSIONS
    #: All of these keys of TRAITS, with spaces between.
    traits: str = ""

    def __post_init__(self) -> None:
        for trait in self.traits.split():
            if trait not in TRAITS:
                raise ValueError(f"there is no trait {trait!r}; there are {', '.join(TRAITS)}")

    def holds(self, call: Call) -> bool:
        for tensor in call.tensors_of(self.argument):  # noqa: SIM110
            if self._fits(tensor, call):
                return True
        return False

    @functools.cached_property
    def _dtypes(self) -> frozenset[str]:
        return frozenset(self.dtypes.split())

    def _fits(self, tensor: Any, call: Call) -> bool:
        if self.dtypes and _cached_name_of(tensor.dtype) not in self._dtypes:
            return False
        if not self.least_dimensions <= tensor.ndim <= self.most_dimensions:
            return False
        return all(TRAITS[trait](tensor, call) for trait in self.traits.split())

    def arguments(self) -> tuple[str, ...]:
        return () if self.argument in (ANY, FIRST) else (self.argument,)

    def __str__(self) -> str:
        words = [_either(self.dtypes.split())] if self.dtypes else []
        if self.least_dimensions == self.most_dimensions:
            words.append(f"of {self.least_dimensions} dimensions")
        elif self.most_dimensions < MOST_DIMENSIONS:
            words.append(f"of {self.least_dimensions} to {self.most_dimensions} dimensions")
        elif self.least_dimensions:
            words.append(f"of {self.least_dimensions} dimensions or more")
        words += [trait.replace("_", " ") for trait in self.traits.split()]
        return f"{_quoted(self.argument)} is {', '.join(words) or 'a tensor'}"


#: In backward, that is so only under `create_graph=True`.
WANTS_A_GRADIENT = Operand(traits="wanting_a_gradient")


@dataclass(frozen=True)
class Given(Condition):
    """The argument is not None."""

    argument: str

    def holds(self, call: Call) -> bool:
        return call.value_of(self.argument) is not None

    def arguments(self) -> tuple[str, ...]:
        return (self.argument,)

    def __str__(self) -> str:
        return f"{_quoted(self.argument)} is given"


#: torch's names for the reductions of a collective, in the order of its numbers for them.
REDUCTIONS = ("sum", "avg", "product", "min", "max", "band", "bor", "bxor", "premul_sum")


@dataclass(frozen=True)
class OneOf(Condition):
    """The argument is one of these numbers, or a dtype, memory format or reduction of this name."""

    argument: str
    values: tuple[str | float, ...]

    def holds(self, call: Call) -> bool:
        value = call.value_of(self.argument)
        if value is None or _dense_tensors([value]):
            return False
        return (value if isinstance(value, (int, float)) else name_of(value)) in self.values

    def arguments(self) -> tuple[str, ...]:
        return (self.argument,)

    def __str__(self) -> str:
        return f"{_quoted(self.argument)} is {_either([str(value) for value in self.values])}"


@dataclass(frozen=True)
class Fractional(Condition):
    """The argument is a number that is not whole."""

    argument: str

    def holds(self, call: Call) -> bool:
        value = call.value_of(self.argument)
        return isinstance(value, float) and not value.is_integer()

    def arguments(self) -> tuple[str, ...]:
        return (self.argument,)

    def __str__(self) -> str:
        return f"{_quoted(self.argument)} is a fraction"


@dataclass(frozen=True)
class Longer(Condition):
    """The argument is a list of more items than this."""

    argument: str
    length: int

    def holds(self, call: Call) -> bool:
        value = call.value_of(self.argument)
        return isinstance(value, (list, tuple)) and len(value) > self.length

    def arguments(self) -> tuple[str, ...]:
        return (self.argument,)

    def __str__(self) -> str:
        return f"{_quoted(self.argument)} has more than {self.length} items"


@dataclass(frozen=True)
class Size(Condition):
    """A tensor has an axis, whose size is a number or that of another argument's axis."""

    argument: str
    axis: int
    equals: int | tuple[str, int]

    def holds(self, call: Call) -> bool:
        size = _size_of(call, self.argument, self.axis)
        wanted = self.equals if isinstance(self.equals, int) else _size_of(call, *self.equals)
        return size is not None and wanted is not None and bool(size == wanted)

    def arguments(self) -> tuple[str, ...]:
        return (self.argument,) if isinstance(self.equals, int) else (self.argument, self.equals[0])

    def __str__(self) -> str:
        equals = self.equals
        wanted = equals if isinstance(equals, int) else f"`{equals[0]}.size({equals[1]})`"
        return f"`{self.argument}.size({self.axis})` is {wanted}"


@dataclass(frozen=True)
class Wider(Condition):
    """A tensor's last axis is longer than that of another argument."""

    argument: str
    other: str

    def holds(self, call: Call) -> bool:
        size, other = _size_of(call, self.argument, -1), _size_of(call, self.other, -1)
        return size is not None and other is not None and bool(size > other)

    def arguments(self) -> tuple[str, ...]:
        return self.argument, self.other

    def __str__(self) -> str:
        return f"`{self.argument}` is wider than `{self.other}`"


def _size_of(call: Call, argument: str, axis: int) -> Any:
    tensors = call.tensors_of(argument)
    has_the_axis = tensors and -len(tensors[0].shape) <= axis < len(tensors[0].shape)
    return tensors[0].shape[axis] if has_the_axis else None


@dataclass(frozen=True)
class DefaultDtype(Condition):
    """`torch.get_default_dtype()` is one of these, with spaces between."""

    dtypes: str

    def holds(self, call: Call) -> bool:
        return call.default_dtype in self.dtypes.split()

    def __str__(self) -> str:
        return f"the default dtype is {_either(self.dtypes.split())}"


@dataclass(frozen=True)
class Deterministic(Condition):
    """`torch.use_deterministic_algorithms` is on."""

    def holds(self, call: Call) -> bool:
        return call.is_deterministic

    def __str__(self) -> str:
        return "algorithms must be deterministic"


@dataclass(frozen=True)
class Within(Condition):
    """The call is a step of this overload, such as "aten::max_pool2d"."""

    operator: str

    def holds(self, call: Call) -> bool:
        return self.operator in call.within

    def __str__(self) -> str:
        return f"it is a step of `{self.operator}`"
