"""Values as the residual stream receives them."""

import torch
from torch import Tensor

from modeling_reg.speakers.traces import BlockTrace


def projected_values(trace: BlockTrace, rows: slice) -> Tensor:
    """Each head's value through its part of the output projection: [rows, keys, heads, width]."""
    projection = trace.projection.float()
    if trace.gain is not None:  # the norm's other factor is the same for all of a query's keys
        projection = projection * trace.gain.to(projection)[:, None]
    projection = projection.unflatten(1, (trace.values.shape[1], -1))
    return torch.einsum("bhkd,whd->bkhw", trace.values[rows].float(), projection)


def weights_by_key(trace: BlockTrace, rows: slice) -> Tensor:
    """[rows, keys, queries, heads]: times `projected_values`, what each key adds to each query."""
    return trace.weights[rows].float().permute(0, 3, 2, 1).contiguous()
