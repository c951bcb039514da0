"""How controls reach a generator: as a term of each latent frame's time embedding."""

import torch.nn.functional as F
from torch import Tensor, nn

PREFIX = "control_embedder."


class ControlEmbedder(nn.Module):
    """Its last layer starts at zero, so weights that gain it begin unchanged."""

    def __init__(self, controls: int, width: int) -> None:
        super().__init__()
        self.linear_1, self.linear_2 = nn.Linear(controls, width), nn.Linear(width, width, bias=False)
        nn.init.zeros_(self.linear_2.weight)

    def forward(self, controls: Tensor, opens_video: bool) -> Tensor:
        """From [batch, latent frames, numbers]. Nothing leads to a video's first frame, so it gets no term."""
        terms = self.linear_2(F.silu(self.linear_1(controls)))
        return F.pad(terms[:, 1:], (0, 0, 1, 0)) if opens_video else terms
