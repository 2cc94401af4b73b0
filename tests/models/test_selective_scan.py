import pytest
import torch
from mambapy.mamba import MambaBlock, MambaConfig

from bids_app.models import selective_scan as module
from bids_app.models.selective_scan import Mamba, selective_scan


def plain_loop(x, delta, a, b, c):
    state, steps = 0, []
    for t in range(x.shape[1]):
        step = delta[:, t, :, None]
        state = torch.exp(step * a) * state + step * x[:, t, :, None] * b[:, t, None]
        steps.append((state * c[:, t, None]).sum(-1))
    return torch.stack(steps, 1)


def arguments(batch, length, channels=3, states=2, step=0.3):
    torch.manual_seed(length)
    x, b, c = (torch.randn(batch, length, size) for size in (channels, states, states))
    parts = x, step * torch.rand_like(x), -3 * torch.rand(channels, states), b, c
    return [part.double().requires_grad_() for part in parts]


@pytest.mark.parametrize("block", [1, 1500, 2**18])
@pytest.mark.parametrize(("batch", "length"), [(1, 1), (19, 17), (3, 203), (1, 1100)])
def test_values_and_gradients_are_those_of_a_plain_loop(batch, length, block, monkeypatch):
    monkeypatch.setattr(module, "_CPU_BLOCK", block)
    monkeypatch.setattr(module, "_KEPT", 2 * block)
    monkeypatch.setattr(module, "_SMALL_MATRIX", block)
    given = arguments(batch, length)
    ours, expected = selective_scan(*given), plain_loop(*given)
    torch.testing.assert_close(ours, expected)
    direction = torch.randn_like(expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(y, given, direction) for y in (ours, expected))
    )


@pytest.mark.parametrize("step", [1e-4, 300])
def test_float32_holds_for_a_long_memory_and_for_none(step):
    given = arguments(2, 600, step=step)
    ours = selective_scan(*(part.float() for part in given))
    expected = plain_loop(*given).float()
    torch.testing.assert_close(ours, expected, rtol=0, atol=1e-5 * expected.abs().max().item())


@pytest.mark.parametrize("width", [4, 24])
def test_the_layer_gives_the_output_of_mambapys_block(width):
    torch.manual_seed(0)
    layer, sequence = Mamba(width, states=4), torch.randn(20, 90, width)
    block = MambaBlock(MambaConfig(width, 1, d_state=4, expand_factor=2, d_conv=4))
    block.in_proj, block.x_proj = layer.expand, layer.select
    block.dt_proj, block.out_proj = layer.step, layer.project
    block.conv1d.weight, block.conv1d.bias = layer.convolution.weight, layer.convolution.bias
    block.A_log, block.D = layer.log_rates, layer.skip
    torch.testing.assert_close(layer(sequence), block(sequence))


def test_the_layer_reads_only_the_past_and_trains_in_mixed_precision():
    torch.manual_seed(0)
    layer, sequence = Mamba(8, states=4), torch.randn(2, 30, 8, requires_grad=True)
    with torch.autocast("cpu", torch.bfloat16):
        answer = layer(sequence)
    answer[:, 20].sum().backward()
    assert (sequence.grad.abs().sum((0, 2)) > 0).tolist() == [True] * 21 + [False] * 9
    assert all(parameter.grad.isfinite().all() for parameter in layer.parameters())
