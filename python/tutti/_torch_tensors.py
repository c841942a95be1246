"""Gives tensors of any layout the form that the library needs: elements in order, in memory of their own."""

import contextlib
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor


def unwrapped(tensor: Tensor) -> Tensor:
    """A subclass may only wrap other tensors. The result of a functional collective does, and is waited for here."""
    if type(tensor) is Tensor or tensor.layout != torch.strided:
        return tensor
    if hasattr(tensor, "trigger_wait"):
        return tensor.trigger_wait()
    if tensor.is_cpu and tensor.numel() > 0 and tensor.data_ptr() == 0:
        raise NotImplementedError(
            f"The tutti backend needs a tensor with memory of its own, and a {type(tensor).__name__} has none."
        )
    return tensor


def as_plain(tensor: Tensor) -> Tensor:
    """The tensor itself, if its memory holds its elements in order."""
    if tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg():
        return tensor
    return tensor.detach().resolve_conj().resolve_neg().contiguous()


def apart(source: Tensor, targets: Sequence[Tensor], in_place: int | None = None) -> Tensor:
    """A plain source that writing the plain targets does not change, unless it lies at the address `in_place`."""
    plain = as_plain(source)
    begin, end = plain.data_ptr(), plain.data_ptr() + plain.nbytes
    overlaps = any(begin < target.data_ptr() + target.nbytes and target.data_ptr() < end for target in targets)
    return plain.detach().clone() if overlaps and begin != in_place else plain


def copy_into(target: Tensor, source: Tensor) -> None:
    if target is not source:
        with torch.inference_mode():
            target.copy_(source.reshape(target.shape))


@contextlib.contextmanager
def written(tensors: Sequence[Tensor]) -> Iterator[list[Tensor]]:
    plain = [as_plain(tensor) for tensor in tensors]
    yield plain
    for tensor, source in zip(tensors, plain, strict=True):
        copy_into(tensor, source)


def as_bytes(tensor: Tensor) -> Tensor:
    # A single element counts as contiguous whatever its stride.
    return as_plain(tensor).detach().as_strided((tensor.numel(),), (1,)).view(torch.uint8)
