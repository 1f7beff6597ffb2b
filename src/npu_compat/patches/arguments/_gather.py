"""torch_npu builds `gather` from `all_gather`, since HCCL has none, and knows global ranks only."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from typing import Any

from npu_compat import Function, Wrap, record_use
from npu_compat.helpers import samples, torch


def _global_rank(dst: int | None, group: Any, group_dst: int | None) -> int:
    if group_dst is None:
        return 0 if dst is None else dst
    if dst is not None:
        raise ValueError("Can't specify both dst and group_dst")
    record_use("arguments")
    if group is None or group == torch.distributed.GroupMember.NON_GROUP_MEMBER:
        return group_dst
    return int(torch.distributed.get_global_rank(group, group_dst))


def _gather(
    original: Function,
    tensor: Any,
    gather_list: Any = None,
    dst: int | None = None,
    group: Any = None,
    async_op: bool = False,
    group_dst: int | None = None,
) -> Any:
    return original(tensor, gather_list, _global_rank(dst, group, group_dst), group, async_op)


def _gather_object(
    original: Function,
    obj: Any,
    object_gather_list: Any = None,
    dst: int | None = None,
    group: Any = None,
    group_dst: int | None = None,
) -> Any:
    return original(obj, object_gather_list, _global_rank(dst, group, group_dst), group)


def edits() -> Iterator[Wrap]:
    wrappers: dict[str, Function] = {"gather": _gather, "gather_object": _gather_object}
    for name, wrapper in wrappers.items():
        theirs = list(inspect.signature(getattr(torch.distributed, name)).parameters)
        _original, *all_but_group_dst, _group_dst = inspect.signature(wrapper).parameters
        if theirs == all_but_group_dst:
            for module in "torch.distributed", "torch.distributed.distributed_c10d":
                yield Wrap(f"{module}:{name}", wrapper, new_signature=True)


def rank_in_the_group() -> None:
    samples.need_torch("2.6")
    samples.start_one_rank("gloo")
    gathered, objects = [torch.zeros(1)], [None]
    torch.distributed.gather(torch.ones(1), gathered, group_dst=0)
    torch.distributed.gather_object("sent", objects, group_dst=0)
    samples.expect([gathered[0].item(), *objects] == [1, "sent"], "wrong values")
