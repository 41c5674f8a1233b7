"""Each referent's layout as columns of referents.parquet.

Saved maps hold the partitions' positions alone, one partition after another, so sizes and grids
are all that is needed to read them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from modeling_reg.analysis.run_info import PartitionInfo
from modeling_reg.attribution.measures import by_partition
from modeling_reg.core.layout import Grid, PartitionLayout

GRIDS = "grids"
_CORNERS = dict.fromkeys(("extent", "window", "hole"), pa.list_(pa.float64()))
_GRID = pa.struct({"partition": pa.string(), "rows": pa.int32(), "columns": pa.int32()} | _CORNERS)


def layout_columns(layouts: Sequence[PartitionLayout]) -> dict[str, Any]:
    grids = [
        [
            {"partition": part.name} | asdict(grid)
            for part in layout.partitions
            for grid in part.grids
        ]
        for layout in layouts
    ]
    sizes = by_partition("size", layouts[0].names, np.array([layout.sizes for layout in layouts]))
    if any(part.parts for part in layouts[0].partitions):  # a size is then no number of positions
        counts = [[len(part.positions) for part in layout.partitions] for layout in layouts]
        sizes |= by_partition("positions", layouts[0].names, np.array(counts))
    return {**sizes, GRIDS: pa.array(grids, pa.list_(_GRID))}


def saved_positions(layout: PartitionLayout, maps: np.ndarray) -> np.ndarray:
    return np.concatenate([part.of(maps) for part in layout.partitions], axis=-1)


def saved_layout(names: Sequence[str], row: Mapping[str, Any]) -> PartitionLayout:
    grids: dict[str, list[Grid]] = {}
    for grid in row[GRIDS]:
        corners = {name: grid[name] and tuple(grid[name]) for name in _CORNERS}
        grids.setdefault(grid["partition"], []).append(
            Grid(grid["rows"], grid["columns"], **corners)
        )
    counts = {name: row.get(f"positions_{name}", row[f"size_{name}"]) for name in names}
    return PartitionLayout.contiguous(counts, grids)


def common_layout(names: Sequence[str], referents: pa.Table) -> list[PartitionInfo]:
    """The `layout` of summary.json."""
    grids = referents[GRIDS].combine_chunks().flatten()
    partitions = []
    for name in names:
        sizes = referents[f"size_{name}"].unique().to_pylist()
        of_partition = grids.filter(pc.equal(grids.field("partition"), name))
        sides = {
            *of_partition.field("rows").to_pylist(),
            *of_partition.field("columns").to_pylist(),
        }
        size = sizes[0] if len(sizes) == 1 else None
        side = sides.pop() if len(sides) == 1 else None
        grid = side if side and side**2 == size else None
        partitions.append(PartitionInfo(name=name, size=size, grid=grid))
    return partitions
