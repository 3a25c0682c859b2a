"""Small pieces that several ops share."""

from registry.tensors import Shape, dense_strides


def stated_strides(shape: Shape, strides: Shape) -> Shape:
    """Strides as a signature holds them: one spelling per layout, and empty for a contiguous tensor."""
    axes = list(zip(shape, strides, dense_strides(shape), strict=True))
    if all(size == 1 or stride == dense for size, stride, dense in axes):
        return ()
    return tuple(1 if size == 1 else stride for size, stride, _ in axes)
