"""FireNet (Scheerlinck et al., 2020) and FireNet+, the fastest learned baselines."""

import torch
from torch import Tensor, nn

from event_recon_ros.models.base import Network, standardize_nonzero

_WIDTH = 16


class FireNet(Network):
    state_layout = ((_WIDTH, 1), (_WIDTH, 1))

    def __init__(self, channels: int = 5, standardise: bool = False) -> None:
        super().__init__()
        self._standardise = standardise
        self.head = nn.Conv2d(channels, _WIDTH, 3, padding=1)
        self.first, self.second = _Stage(), _Stage()
        self.prediction = nn.Conv2d(_WIDTH, 1, 1)

    def forward(self, voxels: Tensor, first: Tensor, second: Tensor) -> tuple[Tensor, ...]:
        voxels = standardize_nonzero(voxels) if self._standardise else voxels
        features, first = self.first(self.head(voxels).relu(), first)
        features, second = self.second(features, second)
        return self.prediction(features), first, second


class _Stage(nn.Module):
    """A ConvGRU and a residual block."""

    def __init__(self) -> None:
        super().__init__()
        self.reset, self.update, self.out = (
            nn.Conv2d(2 * _WIDTH, _WIDTH, 3, padding=1) for _ in range(3)
        )
        self.inner, self.outer = (nn.Conv2d(_WIDTH, _WIDTH, 3, padding=1) for _ in range(2))

    def forward(self, features: Tensor, hidden: Tensor) -> tuple[Tensor, Tensor]:
        both = torch.cat([features, hidden], 1)
        candidate = self.out(torch.cat([features, hidden * self.reset(both).sigmoid()], 1)).tanh()
        hidden = hidden + self.update(both).sigmoid() * (candidate - hidden)
        return (hidden + self.outer(self.inner(hidden).relu())).relu(), hidden
