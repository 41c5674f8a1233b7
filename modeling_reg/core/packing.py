"""Leaving hidden tokens out of a batch."""

import torch
from torch import Tensor


class Packing:
    """Moves each row's visible tokens to the front and cuts the rest off, and back again."""

    def __init__(self, visible: Tensor, skip_hidden: bool = True) -> None:
        self.length = visible.shape[1]
        if skip_hidden:
            longest = max(int(visible.sum(1).max()), 1)
            self.index = (~visible).byte().argsort(dim=1, stable=True)[:, :longest]
        else:
            self.index = torch.arange(self.length, device=visible.device).expand_as(visible)
        self.visible = visible.gather(1, self.index)  # [batch, kept]

    def pack(self, states: Tensor) -> Tensor:  # [batch, positions, width] -> [batch, kept, width]
        starts = torch.arange(len(states), device=states.device)[:, None] * self.length
        rows = states.flatten(0, 1).index_select(0, (starts + self.index).flatten())
        return rows.unflatten(0, self.index.shape)

    def unpack(self, values: Tensor, dim: int = 1) -> Tensor:
        """Axis `dim` goes from the kept tokens to all positions, with zeros for the rest."""
        view, shape = [1] * values.ndim, list(values.shape)
        view[0], view[dim], shape[dim] = *self.index.shape, self.length
        index = self.index.reshape(view).expand_as(values)
        return values.new_zeros(shape).scatter(dim, index, values)
