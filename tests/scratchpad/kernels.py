import tegula
import tegula.language as tl


@tegula.jit
def window(x, out, top, left, rows, columns, x_row, x_column, SIDE: tl.constexpr):
    """A square of `x` that may overhang any of its edges."""
    down, across = tl.arange(0, SIDE)[:, None], tl.arange(0, SIDE)[None, :]
    row, column = top + down, left + across
    live = (row >= 0) & (row < rows) & (column >= 0) & (column < columns)
    tile = tl.load(x + row * x_row + column * x_column, mask=live, other=-1)  # @hint: dma
    tl.store(out + down * SIDE + across, tile)


@tegula.jit
def shift(x, out, n, BLOCK: tl.constexpr):
    for start in range(0, n, BLOCK):
        at = start + tl.arange(0, BLOCK)
        tl.store(out + at, tl.load(x + at, mask=at < n) + 1, mask=at < n)
