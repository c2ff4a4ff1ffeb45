"""Slow, plain ways to compute what the product computes quickly."""

import torch
from torch import nn
from torch.nn import functional as F

from tutelage.datasets.steps import ReturnRule


def layers_of(network):
    return [*network.encoders[0].trunk, network.hidden, network.norm, network.head]


def plain_forward(network, obs, apply=lambda index, layer, x: layer(x)):
    """An Atari network as the papers write it, with no rearranged first layer."""
    x = obs.to(network.head.weight.dtype)
    encoder = network.encoders[0]
    x = (x - encoder.centre) * encoder.gain / 255 if encoder.standardises else x / 255
    for index, layer in enumerate(layers_of(network)):
        x = apply(index, layer, x.permute(0, 2, 3, 1).flatten(1) if layer is network.hidden else x)
        x = x if layer in (network.hidden, network.head) else x.relu()
    return x[:, :1] + x[:, 1:] - x[:, 1:].mean(1, keepdim=True) if network.dueling else x


def td_losses(network, q, batch):
    with torch.no_grad():
        target = batch["n_step_return"] + batch["discount"] * plain_forward(network, batch["bootstrap_obs"]).amax(1)
    return (q[torch.arange(len(q)), batch["action"]] - target) ** 2


def distance(network, final):
    return torch.cat(
        [(a - b).flatten() for a, b in zip(network.parameters(), final.parameters(), strict=True)]
    ).detach()


def autograd_scores(network, final, batch):
    """Eq. 4 with one backward pass a sample."""
    away = distance(network, final)
    scores = []
    for i in range(len(batch["obs"])):
        one = {name: column[i : i + 1] for name, column in batch.items()}
        loss = td_losses(network, plain_forward(network, one["obs"]), one)
        gradient = torch.cat([g.flatten() for g in torch.autograd.grad(loss.sum(), list(network.parameters()))])
        scores.append(away @ gradient / away.norm())
    return torch.stack(scores)


def two_tower_scores(network, final, batch):
    """Thesis §4.3: each layer also gets zeros through the final weights, and Eq. 7 reads the score off the inputs'
    gradients. The bias term, which Eq. 7 omits, comes from the output's gradient."""
    taps = []

    def both_towers(index, layer, x):
        if isinstance(layer, nn.Identity):
            return x
        lower = layers_of(final)[index]
        x = F.layer_norm(x, layer.normalized_shape) if isinstance(layer, nn.LayerNorm) else x
        x, zeros = x if x.requires_grad else x.requires_grad_(), torch.zeros_like(x, requires_grad=True)
        if isinstance(layer, nn.LayerNorm):
            y = x * layer.weight + layer.bias + zeros * lower.weight
        elif isinstance(layer, nn.Conv2d):
            y = layer(x) + F.conv2d(zeros, lower.weight, None, layer.stride)
        else:
            y = layer(x) + F.linear(zeros, lower.weight)
        taps.append((x, zeros, y, layer.bias - lower.bias))
        return y

    loss = td_losses(network, plain_forward(network, batch["obs"], both_towers), batch).sum()
    gradients = iter(torch.autograd.grad(loss, [tensor for tap in taps for tensor in tap[:3]]))
    total = 0
    for x, _, _, bias in taps:
        dx = next(gradients)
        dzeros = next(gradients)
        dy = next(gradients)
        total = total + (x * (dx - dzeros)).flatten(1).sum(1) + (dy.movedim(1, -1) * bias).flatten(1).sum(1)
    return total.detach() / distance(network, final).norm()


def window_batch(strip, rows, n_step, gamma):
    """Some steps of a strip as the tensors that the functions above take."""
    steps = strip.steps.reshape(-1)
    returns = strip.returns(len(steps), ReturnRule(n_step=n_step, gamma=gamma))
    columns = {
        "obs": [strip.frames[first : first + 4] for first in steps["frame"][rows]],
        "bootstrap_obs": [strip.frames[first : first + 4] for first in returns.bootstrap[rows]],
        "action": steps["action"][rows].astype(int),
        "n_step_return": returns.value[rows],
        "discount": returns.discount[rows],
    }
    return {name: torch.stack([torch.as_tensor(value) for value in column]) for name, column in columns.items()}
