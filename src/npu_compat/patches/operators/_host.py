"""The last resort for a refused call: stock torch's own kernel, on copies on the CPU."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from npu_compat import warn
from npu_compat.conditions import ANY, OneOf, Operand
from npu_compat.helpers import kernels, torch
from npu_compat.helpers.caller import find_caller
from npu_compat.helpers.mends import REFUSED, Table

from . import _float64, _reproducers
from ._refusals import IS_REFUSED, LIMITED, ON_A_KNOWN_CHIP, WIDE

if TYPE_CHECKING:
    from torch._ops import OpOverload

TABLE = Table()
#: torch_npu's own code refuses these in wide dtypes, before it calls CANN.
_REFUSED_BY_TORCH_NPU = """
    _linalg_svd _linalg_svd.U argsort argsort.stable
    upsample_bilinear2d upsample_bilinear2d.out
    upsample_bilinear2d_backward upsample_bilinear2d_backward.grad_input
"""
#: Their kernels work in the precision of their operands, and have no way in 64 bits.
_TRANSFORMS = "_fft_c2c _fft_c2c.out _fft_c2r _fft_c2r.out _fft_r2c _fft_r2c.out"
_LACKED_BY_LOGSPACE = f"{WIDE} bfloat16 int64 int32 int16 int8 uint8"

#: The operators that have gone through the CPU, and "float64" once any has for that dtype.
_warned: set[str] = set()


def warn_once(name: str, *dtypes: torch.dtype) -> None:
    """Once for float64, which most operators lack, and otherwise once for each operator."""
    topic = "float64" if torch.float64 in dtypes else name
    if topic in _warned:
        return
    caller = find_caller()
    if caller.is_printing:
        return
    _warned.add(topic)
    message = (
        f"at {caller.line}, the NPU cannot run {name} ({', '.join(map(str, dtypes))}), so it goes "
        "through the CPU. That is slow: each such call waits for the device, and copies both ways."
    )
    if topic == "float64":
        message += (
            f" Other calls in float64 may do so too. With {_float64.SETTING}=float32, "
            "`.double()` gives float32, as it does unpatched."
        )
    warn(message, where=caller.line)


def _is_written(parameter: torch.Argument) -> bool:
    """Batch normalisation updates its running statistics without declaring it."""
    is_declared = parameter.alias_info is not None and parameter.alias_info.is_write
    return bool(is_declared or parameter.name.startswith("running_"))


def _device_of(operator: OpOverload, call: dict[str, Any]) -> torch.device:
    """Only a number, or the index of `x[index]`, may be on the CPU."""
    devices = set()
    for parameter in operator._schema.arguments:
        is_index = str(parameter.type) == "List[Optional[Tensor]]"
        for tensor in kernels.tensors_in(call.get(parameter.name)):
            if tensor.is_npu or (tensor.ndim and not is_index):
                devices.add(tensor.device)
    if len(devices) > 1:
        found = " and ".join(sorted(map(str, devices)))
        raise RuntimeError(f"Expected all tensors to be on the same device, but found {found}")
    device: torch.device = call.get("device") or devices.pop()
    return device


def _seed_from(generator: torch.Generator | None, device: torch.device) -> int:
    """One draw on the device, so that the CPU's numbers follow the device's seed and state."""
    return int(torch.randint(2**31 - 1, (), generator=generator, device=device))


def _run_on_the_cpu(operator: OpOverload, call: dict[str, Any], device: torch.device) -> Any:
    if "device" in call:
        call["device"] = torch.device("cpu")
    if any(parameter.name == "generator" for parameter in operator._schema.arguments):
        call["generator"] = torch.Generator().manual_seed(_seed_from(call.get("generator"), device))
    parameters = operator._schema.arguments
    args = [call.get(it.name, it.default_value) for it in parameters if not it.kwarg_only]
    kwargs = {it.name: call[it.name] for it in parameters if it.kwarg_only and it.name in call}
    return operator(*args, **kwargs)


def through_the_cpu(operator: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """NotImplemented if the CPU lacks the dtype too, in which case the chip may yet take it."""
    call = kernels.by_name(operator, args, kwargs)
    device = _device_of(operator, call)
    #: By the id of each copy, the tensor that it was made from.
    sources: dict[int, torch.Tensor] = {}

    def fetch(tensor: torch.Tensor) -> torch.Tensor:
        if not tensor.is_npu:
            return tensor
        copy = tensor.resolve_conj().resolve_neg().cpu()
        sources[id(copy)] = tensor
        return copy

    kernels.note_detour("operators", operator._schema.name)
    copies = {name: kernels.map_tensors(fetch, value) for name, value in call.items()}
    try:
        results = _run_on_the_cpu(operator, copies, device)
    except RuntimeError as error:
        if "not implemented for" in str(error):
            return NotImplemented
        raise
    dtypes = [tensor.dtype for tensor in kernels.tensors_in([*call.values(), results])]
    warn_once(operator._schema.name.removesuffix("_"), *dict.fromkeys(dtypes))

    for parameter in filter(_is_written, operator._schema.arguments):
        for copy in kernels.tensors_in(copies.get(parameter.name)):
            kernels.write(sources.get(id(copy), copy), copy, is_out=True)

    def send(result: torch.Tensor) -> torch.Tensor:
        return sources[id(result)] if id(result) in sources else result.to(device)

    return kernels.map_tensors(send, results)


@TABLE.wrapper(LIMITED, IS_REFUSED, REFUSED, is_last_resort=True)
@TABLE.wrapper(
    _REFUSED_BY_TORCH_NPU, ON_A_KNOWN_CHIP & Operand(ANY, WIDE), REFUSED, is_last_resort=True
)
@TABLE.wrapper(
    _TRANSFORMS, ON_A_KNOWN_CHIP & Operand(ANY, "float64 complex128"), REFUSED, is_last_resort=True
)
@TABLE.wrapper(
    "logspace logspace.out",
    ON_A_KNOWN_CHIP
    & (OneOf("dtype?", tuple(_LACKED_BY_LOGSPACE.split())) | Operand("out?", _LACKED_BY_LOGSPACE)),
    REFUSED,
    is_last_resort=True,
    shown_by=_reproducers.logspace_gives_float64,
)
def on_the_cpu(operator: OpOverload, original: object, /, *args: Any, **kwargs: Any) -> Any:
    """Through the CPU, with a warning."""
    with kernels.plainly():
        return through_the_cpu(operator, kernels.with_tensors(operator, args), kwargs)
