import numpy as np
import pytest
import torch
from torch.nn import functional as F

from tutelage.trainer.devices.pooled_convolution import PooledConvolution


def plain(x, weight, bias):
    return F.adaptive_max_pool2d(F.conv2d(x, weight, bias), 1).flatten(1)


def gradients(layer, inputs, along):
    out = layer(*inputs)
    return out, *torch.autograd.grad(out, inputs, along)


@pytest.mark.parametrize("seed", range(20))
def test_the_sparse_gradients_are_autograds_for_any_shape_and_with_ties(seed):
    rng = np.random.default_rng(seed)
    batch, channels, filters = rng.integers(1, [6, 5, 70])
    rows, columns = rng.integers(3, [12, 40])
    # Mostly empty, as a game's grid is, so that many places tie.
    grid = rng.normal(size=(batch, channels, rows, columns)) * (rng.random((batch, 1, rows, columns)) < 0.1)
    layout = torch.channels_last if seed % 2 else torch.contiguous_format
    inputs = [
        torch.tensor(grid).contiguous(memory_format=layout).requires_grad_(),
        torch.tensor(rng.normal(size=(filters, channels, 3, 3))).contiguous(memory_format=layout).requires_grad_(),
        torch.tensor(rng.normal(size=filters), requires_grad=True),
    ]
    along = torch.tensor(rng.normal(size=(batch, filters)))
    torch.testing.assert_close(gradients(PooledConvolution.apply, inputs, along), gradients(plain, inputs, along))


def test_in_bfloat16_the_sums_over_a_large_batch_keep_their_precision():
    generator = torch.Generator().manual_seed(0)
    # Small whole numbers convolve exactly in either type, so both choose the same places.
    shapes = (256, 8, 10, 10), (16, 8, 3, 3), (16,)
    exact = [torch.randint(0, 2, shape, generator=generator).double().requires_grad_() for shape in shapes]
    rounded = [one.detach().bfloat16().requires_grad_() for one in exact]
    along = torch.rand(256, 16, generator=generator).bfloat16()
    ours = gradients(PooledConvolution.apply, rounded, along)
    for found, expected in zip(ours, gradients(plain, exact, along.double()), strict=True):
        torch.testing.assert_close(found.double(), expected, rtol=0.01, atol=1e-3)
