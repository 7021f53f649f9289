"""The two networks as ordinary torch modules, one at a time, written straight from their definitions."""

import torch
from torch import nn


class PlainFNN(nn.Module):
    def __init__(self, inputs, widths, slope, dropout):
        super().__init__()
        self.linears = nn.ModuleList(nn.Linear(a, b) for a, b in zip([inputs, *widths], [*widths, 5], strict=True))
        self.between = nn.Sequential(nn.LeakyReLU(slope), nn.Dropout(dropout))

    def forward(self, x):
        for layer in self.linears[:-1]:
            x = self.between(layer(x))
        return self.linears[-1](x)

    def loss(self, x, y):
        output, diagnosed = self(x), y[:, :3].any(1)
        entropy = nn.functional.cross_entropy(output[diagnosed, :3], y[diagnosed, :3].argmax(1))
        return entropy + ((output[:, 3:] - y[:, 3:5]).abs() * y[:, 5:]).sum() / (2 * len(x))


class PlainRNN(nn.Module):
    def __init__(self, fields, width, layers):
        super().__init__()
        self.inputs = nn.ModuleList(nn.Linear(width if k else fields, width) for k in range(layers))
        self.gates = nn.ModuleList(nn.Linear(width, width) for _ in range(layers))
        self.memories = nn.ModuleList(nn.Linear(width, width, bias=False) for _ in range(layers))
        self.head = nn.Linear(width, fields)

    def loss(self, values, seen, start, masks):
        """`values` and `seen` are (person, month, field), padded to the longest person."""
        current, total = torch.where(seen[:, 0], values[:, 0], start), 0
        states = [values.new_zeros(len(values), self.head.in_features) for _ in self.inputs]
        for month in range(1, values.shape[1]):
            x = current * masks[0]
            for k, state in enumerate(states):
                z = torch.tanh(self.inputs[k](x))
                gate = torch.sigmoid(self.memories[k](state * masks[k + 1]) + self.gates[k](z))
                x = states[k] = gate * state + (1 - gate) * z
            output = self.head(x)
            measures = current[:, 3:] + output[:, 3:]
            total -= (values[:, month, :3] * output[:, :3].log_softmax(1)).sum()
            total += ((measures - values[:, month, 3:]).abs() * seen[:, month, 3:]).sum()
            predicted = torch.cat([output[:, :3].softmax(1), measures], 1).detach()
            current = torch.where(seen[:, month], values[:, month], predicted)
        return total / len(values)


def on_the_grid(data):
    """Visits as dense monthly arrays."""
    people, months = len(data["steps"]), int(data["steps"].max()) + 1
    index = data["steps"][..., None].expand_as(data["values"])
    values, seen = (
        data[k].new_zeros(people, months, index.shape[2]).scatter_add(1, index, data[k]) for k in ("values", "seen")
    )
    return values, seen > 0
