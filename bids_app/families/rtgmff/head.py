"""The paper's alignment module: picture and text in one space, and a score from both."""

import torch
from torch import Tensor, nn
from torch.nn import functional

# The length of the first weights from an embedding to the score, and the size of a strong token.
_SCORE_LENGTH, _TEXT_SCALE = 2, 0.3
# Components this much smaller than the first do not count for the start.
_WEAKEST = 0.03


class Pooling(nn.Module):
    """Projects (batch, places, width) by the paper's W, and sums with a weight for each place.

    Places are the same regions in everyone, and a plain mean would forget which one stood out.
    The weights start at zero, so an untrained network adds no noise to the score. A patch holds
    many regions, and has a weight for each of its `channels`. A phrase has just one: with more,
    the network learns each region's six tokens by heart.
    """

    def __init__(self, places: int, width: int, channels: int) -> None:
        super().__init__()
        self.projection = nn.Parameter(nn.init.orthogonal_(torch.empty(width, width)))
        self.weights = nn.Parameter(torch.zeros(places, channels))

    def forward(self, projected: Tensor) -> Tensor:
        return (self.weights * projected).sum(dim=1)

    def gram(self) -> Tensor:
        return self.projection.T @ self.projection


class Head(nn.Module):
    """Reads both embeddings and their cosine. Without `text`, only the picture's.

    `offset` is added to every element of both embeddings for their cosine, since they start at
    zero, where it is undefined. The paper's equation 10 has none.
    """

    def __init__(self, patches: int, width: int, regions: int, text: bool, offset: float) -> None:
        super().__init__()
        self.offset = offset
        self.picture = Pooling(patches, width, channels=width)
        self.text = Pooling(regions, width, channels=1) if text else None
        inputs = 2 * width + 1 if self.text else width
        self.linear = nn.Linear(inputs, 1)
        with torch.no_grad():  # Equal sizes, so that every weight of the pooling learns alike.
            self.linear.weight.copy_(self.linear.weight.sign() * _SCORE_LENGTH / width**0.5)
        self.hidden = nn.Sequential(nn.Linear(inputs, width), nn.GELU(), nn.Linear(width, 1))
        for last in (self.linear.bias, *self.hidden[-1].parameters()):
            nn.init.zeros_(last)

    def forward(
        self, patches: Tensor, phrases: Tensor, tokens: Tensor, shown: Tensor
    ) -> tuple[Tensor, Tensor]:
        """(batch,) scores and cosines.

        Parameters
        ----------
        patches : (batch, patches, width)
        phrases : (regions, 6, width)
            The embedding of every token.
        tokens : (batch, regions)
            Each region's place in `phrases`, or 6 for none.
        shown : (batch, regions, 1)
            Dropout's factors.
        """
        picture = self.picture(patches @ self.picture.projection)
        read, cosine = picture, picture.new_ones(len(picture))
        if self.text:
            table = functional.pad(phrases @ self.text.projection, (0, 0, 0, 1))
            text = self.text(shown * table[torch.arange(len(table), device=table.device), tokens])
            cosine = functional.cosine_similarity(picture + self.offset, text + self.offset)
            read = torch.cat([picture, text, cosine[:, None] - 1], dim=1)
        return (self.linear(read) + self.hidden(read)).squeeze(1), cosine

    @torch.no_grad()
    def start_text(self, embeddings: Tensor, centre_regions: bool) -> Tensor:
        """The `phrases` for (regions, 6, any width) embeddings, to which the score is turned.

        They are principal components. `centre_regions` first subtracts each region's mean, which
        removes its name and leaves what differs between people. BERT tells strengths apart far
        better than directions, so a random start would read mostly noise. The score starts along
        the order of the six instead.
        """
        assert self.text
        width = len(self.text.projection)
        mean = embeddings.mean(dim=1 if centre_regions else (0, 1), keepdim=True)
        centred = (embeddings - mean).flatten(0, 1)
        components = centred @ torch.linalg.svd(centred, full_matrices=False).Vh[:width].T
        components = functional.pad(components, (0, width - components.shape[1]))
        order = torch.linspace(-1, 1, 6).to(centred).repeat(len(embeddings))
        axis = torch.linalg.pinv(components, rtol=_WEAKEST) @ order
        weights = _SCORE_LENGTH * functional.normalize(axis, dim=0) @ self.text.projection
        self.linear.weight[0, width:-1] = weights
        return (_TEXT_SCALE * axis.norm() * components).unflatten(0, (-1, 6))

    def gram_penalty(self) -> Tensor | float:
        """Equation 11."""
        return (self.picture.gram() - self.text.gram()).square().sum() if self.text else 0.0
