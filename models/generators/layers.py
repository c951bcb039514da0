"""A video as a plain ground and a few rigid sprites, each on a track of its own (after Wang and Adelson, 1994).

Nothing here is learned. The sprites are cut out once and then only moved, so they stay sharp and can cross.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

COUNT = 3  # of sprites
REACH = 6  # pixels a frame, along each axis
STEPS = 2 * REACH + 1
CELLS = 16  # down and across. A sprite's cells touch each other
VISIBLE = 0.15  # a difference from the ground that is more than a codec's noise
LEAST_ENERGY = 16.0  # the summed squares of a sprite. Less is debris, which would be tracked onto other objects
MOST_COVER = 0.2  # of the picture. More is scenery, which must not move
SHARING_ROUNDS = 2


class Layers(NamedTuple):
    ground: Tensor  # [videos, colours, 1, 1]
    sprites: Tensor  # [videos, COUNT, colours, rows, columns]: differences from the ground, placed as in frame 0
    tracks: Tensor  # [videos, COUNT, 3, 2]: how far down and right each had moved in the newest frames, in order

    @property
    def offsets(self) -> Tensor:
        return self.tracks[:, :, -1]

    def centres(self) -> Tensor:
        """[videos, COUNT, 2], in the newest frame, from -1 to 1."""
        masses = _strength(self.sprites)
        centres = []
        for axis, profile in enumerate((masses.sum(3), masses.sum(2))):
            places = torch.arange(profile.shape[2], device=profile.device) + self.offsets[..., axis, None] + 0.5
            centres.append(2 * (profile * places).sum(2) / (profile.shape[2] * profile.sum(2).clamp_min(1e-6)) - 1)
        return torch.stack(centres, 2)

    def drawn(self, offsets: Tensor | None = None) -> Tensor:
        """The picture with the sprites at `offsets`, or where they began."""
        return self._composed(self.sprites if offsets is None else _shifted(self.sprites, offsets[:, :, None]))

    def stepped(self, weights: Tensor) -> Tensor:
        """The next picture. It has a gradient for the `weights` [videos, COUNT, 2, STEPS] of each axis's steps."""
        rows, columns = self.sprites.shape[3:]
        down = _shift_matrix(weights[:, :, 0], self.offsets[..., 0], rows)
        across = _shift_matrix(weights[:, :, 1], self.offsets[..., 1], columns)
        return self._composed(down[:, :, None] @ self.sprites @ across[:, :, None].mT)

    def followed(self, frame: Tensor) -> "Layers":
        """With the sprites found in one more frame. Each is sought again without the others, which may lie over it."""
        shapes, seen = _strength(self.sprites), _strength(frame - self.ground)[:, None]
        placed = _shifted(shapes, _best_offset(shapes, seen, self.offsets))
        others = torch.minimum(placed.sum(1, keepdim=True) - placed, seen)
        offsets = _best_offset(shapes, seen - others, self.offsets)
        return self._replace(tracks=torch.cat((self.tracks[:, :, 1:], offsets[:, :, None]), 2))

    def _composed(self, sprites: Tensor) -> Tensor:
        return (self.ground + sprites.sum(1)).clamp(-1, 1)


def separated(frames: Sequence[Tensor]) -> Layers:
    """From a video's first frames, each [videos, colours, rows, columns]. More frames part crossing objects better."""
    ground = frames[0][:, :, ::4, ::4].flatten(2).sort(2).values
    ground = ground[:, :, ground.shape[2] // 2, None, None]
    differences = torch.stack(list(frames), 1) - ground[:, None]
    seen = _strength(differences)
    if len(frames) > 1:
        seen = _without_still_objects(seen)
    unexplained, shapes, tracks = seen, [], []
    for _ in range(COUNT):
        shape, track = _heaviest_rigid_part(seen, unexplained)
        unexplained = (unexplained - _shifted(shape[:, None], track)).clamp_min(0)
        shapes.append(shape)
        tracks.append(track)
    sprites = []
    for shape, track in zip(_shared_out(seen, shapes, tracks), tracks, strict=True):
        aligned = _shifted(differences, -track[:, :, None])
        common = aligned.amin(1).clamp_min(0) + aligned.amax(1).clamp_max(0)
        sprite = common * (shape / _strength(common).clamp_min(1e-6)).clamp_max(1)[:, None]
        sprites.append(sprite * _is_an_object(shape).view(-1, 1, 1, 1))
    newest = [max(0, len(frames) - back) for back in (3, 2, 1)]
    return Layers(ground, torch.stack(sprites, 1), torch.stack(tracks, 1)[:, :, newest])


def _heaviest_rigid_part(seen: Tensor, unexplained: Tensor) -> tuple[Tensor, Tensor]:
    """Its shape and its track. The shape keeps only what every frame shows along that track."""
    shape = unexplained[:, 0]
    track = [torch.zeros(len(shape), 2, dtype=torch.long, device=shape.device)]
    for frame in range(1, seen.shape[1]):
        track.append(_best_offset(shape, unexplained[:, frame], track[-1]))
        shape = torch.minimum(shape, _shifted(seen[:, frame], -track[-1]))
    return _heaviest_blob(shape), torch.stack(track, 1)


def _heaviest_blob(shape: Tensor) -> Tensor:
    """Objects that lie apart are separate, even if they have moved alike so far."""
    masses = _cells(shape).sum((2, 4))
    heaviest = masses.flatten(1).argmax(1, keepdim=True) == torch.arange(CELLS**2, device=shape.device)
    return shape * _joined_to(heaviest.view_as(masses), shape)


def _without_still_objects(seen: Tensor) -> Tensor:
    """Or they would take the sprites that the moving ones need."""
    changes = _cells(seen.amax(1) - seen.amin(1)).amax((2, 4)) > VISIBLE
    return seen * _joined_to(changes, seen.amax(1))[:, None]


def _joined_to(seeds: Tensor, picture: Tensor) -> Tensor:
    """A mask of the picture's blobs that touch the `seeds`, which are [videos, CELLS, CELLS]."""
    cells = _cells(picture)
    is_filled, mask = cells.amax((2, 4)) > VISIBLE, seeds.to(picture.dtype)
    for _ in range(CELLS):
        mask = F.max_pool2d(mask, 3, 1, 1) * is_filled
    return mask[:, :, None, :, None].expand_as(cells).reshape(picture.shape)


def _cells(picture: Tensor) -> Tensor:
    return picture.unflatten(2, (CELLS, -1)).unflatten(1, (CELLS, -1))


def _is_an_object(shape: Tensor) -> Tensor:
    cover = (shape > VISIBLE).to(shape.dtype).mean((1, 2))
    return (shape.square().sum((1, 2)) >= LEAST_ENERGY) & (cover <= MOST_COVER)


def _shared_out(seen: Tensor, shapes: list[Tensor], tracks: list[Tensor]) -> list[Tensor]:
    """Where objects overlapped all along, both shapes claim the pixels. Least squares gives those to one."""
    shapes, brightest = list(shapes), seen.amax((1, 2, 3), keepdim=True)
    placed = [_shifted(shape[:, None], track) for shape, track in zip(shapes, tracks, strict=True)]
    for _ in range(SHARING_ROUNDS):
        for index, track in enumerate(tracks):
            error = seen - torch.minimum(torch.stack(placed).sum(0), brightest)
            is_own = shapes[index] > 0
            shapes[index] = is_own * (shapes[index] + _shifted(error, -track).mean(1)).clamp_min(0)
            placed[index] = _shifted(shapes[index][:, None], track)
    return shapes


def _best_offset(shape: Tensor, picture: Tensor, near: Tensor) -> Tensor:
    """Where, within reach of `near`, the shape fits best. Their Laplacians are correlated, for a sharp peak."""
    rows, columns = picture.shape[-2:]
    down, across = torch.fft.fftfreq(rows, device=near.device), torch.fft.rfftfreq(columns, device=near.device)
    laplacian = (torch.pi * down).sin().square()[:, None] + (torch.pi * across).sin().square()
    spectrum = torch.fft.rfft2(picture) * torch.fft.rfft2(shape).conj() * laplacian.square()
    fits = torch.fft.irfft2(spectrum, (rows, columns)).flatten(-2)
    reach = torch.arange(-REACH, REACH + 1, device=near.device)
    steps = torch.cartesian_prod(reach, reach)
    places = near[..., None, :] + steps
    fits = fits.gather(-1, places[..., 0] % rows * columns + places[..., 1] % columns)
    return near + steps[(fits - 1e-4 * steps.abs().sum(1)).argmax(-1)]  # with no evidence, it stays


def _strength(differences: Tensor) -> Tensor:
    return differences.abs().mean(-3)


def _shifted(pictures: Tensor, offsets: Tensor) -> Tensor:
    """[..., rows, columns] moved down and right by [..., 2] pixels, with zeros coming in."""
    rows, columns = pictures.shape[-2:]
    batch = torch.broadcast_shapes(pictures.shape[:-2], offsets.shape[:-1])
    down = (torch.arange(1, rows + 1, device=offsets.device) - offsets[..., :1]).clamp(0, rows + 1)
    across = (torch.arange(1, columns + 1, device=offsets.device) - offsets[..., 1:]).clamp(0, columns + 1)
    sources = (down[..., :, None] * (columns + 2) + across[..., None, :]).flatten(-2).expand(*batch, -1)
    padded = F.pad(pictures, (1, 1, 1, 1)).flatten(-2).expand(*batch, -1)
    return padded.gather(-1, sources).unflatten(-1, (rows, columns))


def _shift_matrix(weights: Tensor, offsets: Tensor, size: int) -> Tensor:
    """[..., size, size]. It moves a line of pixels by the offset, and then by each step with that step's weight."""
    places = torch.arange(size, device=weights.device)
    steps = places[:, None] - places - offsets[..., None, None] + REACH
    return F.pad(weights, (1, 1)).gather(-1, (steps + 1).clamp(0, STEPS + 1).flatten(-2)).unflatten(-1, (size, size))
