"""A small convolutional student that makes each frame by editing those that it has seen."""

import itertools
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from models.backbone import Architecture, Backbone, Sizes
from models.generators.layers import COUNT, REACH, STEPS, Layers, separated
from models.kv_cache import KVCache
from models.schedule import Schedule

COLOURS = 3
GRID = 16  # patches down and across
CONDITION = 64  # numbers that modulate the blocks
CONTROL_HISTORY = 4  # rows, since a joint lags behind its target
OPENING = 5  # frames, from which the sprites are cut
EDIT_GAIN = 0.4  # on the heads, so that one learning rate suits the whole network
INERTIA = 4.0  # the log odds, before training, of a sprite's last step against any other
DETAIL = 0.15  # the deviation of what the network cannot draw, and so takes from a frame that has little noise
PULL = 0.85  # of the first frame at the start of training, so that errors in what stays still die away
LEAK = 0.1  # the slope of the output beyond black and white


class FrameEditor(Backbone):
    """Each pixel is a mix of the last frame, the video's first frame and new paint.

    So what stays still is copied and not recalled, and what was hidden for a while comes back from the first frame.
    With controls, those paint a layer on top. Without any, the objects that move are cut out as sprites, the noise
    decides each one's next step, and only what lies behind them is mixed.
    """

    description = "frame editor"
    takes_frame_timesteps = True
    keeps_graphs = True
    _no_split_modules = ("ResidualBlock",)

    def __init__(
        self, *, widths: tuple[int, int, int], patch_size: tuple[int, int, int] = (1, 4, 4), controls: int = 0
    ) -> None:
        super().__init__()
        fine, middle, coarse = widths
        self.patch = patch_size[1:]
        area = patch_size[1] * patch_size[2]
        self.condition_embedding = nn.Linear(CONTROL_HISTORY * controls + 3, CONDITION)
        self.patch_embedding = nn.Linear(4 * COLOURS * area, fine)
        self.place_embedding = nn.Parameter(torch.zeros(GRID, GRID, fine))
        self.blocks = nn.ModuleList(ResidualBlock(width) for width in (middle, coarse, middle, fine))
        self.down = nn.ModuleList([nn.Conv2d(fine, middle, 2, 2), nn.Conv2d(middle, coarse, 2, 2)])
        self.up = nn.ModuleList([nn.Conv2d(coarse, 4 * middle, 1), nn.Conv2d(middle, 4 * fine, 1)])
        self.edit_head = _head(fine, (COLOURS + 2) * area)
        self.is_steered = self.ignores_noise = controls > 0
        if self.is_steered:
            self.control_map = ControlMap(CONTROL_HISTORY * controls, fine)
            self.layer_head = _head(fine, (COLOURS + 1) * area)
            self.colour_key = ColourKey()
        else:
            self.sprite_motion = SpriteMotion()

    @classmethod
    def sizes(cls, architecture: Architecture) -> Sizes:
        return Sizes(channels=COLOURS, patch=architecture.get("patch_size", (1, 4, 4)))

    @classmethod
    def schedule(cls, architecture: Architecture, asked: Schedule, latent_size: Sequence[int]) -> Schedule:
        rows, columns = (GRID * side for side in cls.sizes(architecture).patch[1:])
        if tuple(latent_size[1:]) != (rows, columns):
            raise ValueError(
                f"The frame editor sees {GRID} patches down and across, which now makes {rows} x {columns} pixels. Set "
                f"generator.architecture.patch_size to [1, video.height / {GRID}, video.width / {GRID}]"
            )
        if asked.chunk_frames != 1:
            raise ValueError("The frame editor makes one frame at a time. Set sampler.chunk_frames=1")
        return super().schedule(architecture, asked, latent_size)

    def forward(
        self, latents: Tensor, timestep: Tensor, cache: KVCache, *, write: bool = False, controls: Tensor | None = None
    ) -> Tensor:
        place, noisy = cache.position, latents[:, :, 0]
        if write:
            _remember(cache, noisy, controls)
            return latents
        level = timestep.reshape(-1, 1, 1, 1).to(noisy.dtype) / 1000
        blank = torch.zeros_like(noisy)
        first, last = (cache.latents.get(one, blank) for one in (0, place - 1))
        steering = noisy.new_empty(len(noisy), 0) if controls is None else _steering(cache, controls).to(noisy.dtype)
        kinds = noisy.new_tensor([place > 0, place > 1]).expand(len(noisy), -1)
        condition = torch.cat((steering, kinds, level.view(-1, 1)), 1)
        guess = noisy * ((1 - level) / ((1 - level) ** 2 + level**2))
        if self.is_steered:
            before = cache.latents.get(max(place - 2, 0), blank)
            hidden = self._embedded(last, first - last, last - before, guess)
            clean = self._steered(hidden, condition, steering, last, first)
        else:
            layers = _layers(cache) if place else separated([blank])
            moved = self._moved(layers, kinds, noisy)
            last, first = last - layers.drawn(layers.offsets), first - layers.drawn()
            hidden = self._unet(self._embedded(moved.detach(), last, first, guess), condition)
            clean = moved + self._to_pixels(self._edited(hidden, last, first))
        signal = (DETAIL * (1 - level)) ** 2
        clean = clean + (noisy - (1 - level) * clean) * (DETAIL**2 * (1 - level) / (signal + level**2))
        clean = torch.lerp(clean.clamp(-1, 1), clean, LEAK)
        return ((noisy - clean) / level.clamp_min(1e-4))[:, :, None]

    def _steered(self, hidden: Tensor, condition: Tensor, steering: Tensor, last: Tensor, first: Tensor) -> Tensor:
        pose = self.control_map(steering)
        edited = self._edited(self._unet(hidden + pose, condition), last, first)
        layer = EDIT_GAIN * self.layer_head(F.silu(pose)).to(last.dtype)
        paint, cover = layer.unflatten(3, (COLOURS + 1, -1)).split(COLOURS, 3)
        return self._to_pixels(torch.addcmul(paint, edited, 1 - cover))

    def _moved(self, layers: Layers, kinds: Tensor, noise: Tensor) -> Tensor:
        """Each sprite takes one whole step, so it never blurs. The gradient passes straight through to the odds."""
        chances = self.sprite_motion(layers, kinds).to(noise.dtype).softmax(3)
        dice = torch.special.ndtr(noise.flatten(1)[:, : 2 * COUNT]).view(-1, COUNT, 2, 1)
        steps = (chances.cumsum(3)[..., :-1] < dice).sum(3)
        with torch.autocast(noise.device.type, enabled=False):
            return layers.stepped(_one_hot(steps - REACH) + (chances - chances.detach()))

    def _embedded(self, *pictures: Tensor) -> Tensor:
        return self.patch_embedding(self._to_patches(2 * torch.cat(pictures, 1)).flatten(3)) + self.place_embedding

    def _edited(self, hidden: Tensor, last: Tensor, first: Tensor) -> Tensor:
        """The gates are linear, because a sigmoid that has learned to copy never opens again."""
        edits = EDIT_GAIN * self.edit_head(hidden).to(last.dtype)
        paint, erase, restore = edits.unflatten(3, (COLOURS + 2, -1)).split([COLOURS, 1, 1], 3)
        last, first = self._to_patches(last), self._to_patches(first)
        if self.is_steered:
            keyed_erase, keyed_restore = self.colour_key(last, first).to(last.dtype).split(1, 3)
            erase, restore = erase + keyed_erase, restore + keyed_restore + PULL
        kept = torch.addcmul(paint, last, 1 - erase - restore)
        return torch.addcmul(kept, first, restore)

    def _unet(self, hidden: Tensor, condition: Tensor) -> Tensor:
        condition = F.silu(self.condition_embedding(condition))
        fine = hidden.permute(0, 3, 1, 2)
        middle = self.blocks[0](self.down[0](F.silu(fine)), condition)
        coarse = self.blocks[1](self.down[1](middle), condition)
        middle = self.blocks[2](middle + F.pixel_shuffle(self.up[0](coarse), 2), condition)
        fine = self.blocks[3](fine + F.pixel_shuffle(self.up[1](middle), 2), condition)
        return F.silu(fine).permute(0, 2, 3, 1)

    def _to_patches(self, frames: Tensor) -> Tensor:
        """[frames, down, across, channels, pixels]."""
        cut = frames.reshape(len(frames), -1, GRID, self.patch[0], GRID, self.patch[1])
        return cut.permute(0, 2, 4, 1, 3, 5).flatten(4)

    def _to_pixels(self, patches: Tensor) -> Tensor:
        cut = patches.unflatten(4, self.patch).permute(0, 3, 1, 4, 2, 5)
        return cut.reshape(len(patches), COLOURS, GRID * self.patch[0], GRID * self.patch[1])


class ColourKey(nn.Module):
    """Gates for each pixel, from its own colours in the last and the first frame.

    A patch has too few features to cut out an arm pixel by pixel, and would wipe away what lies beside it.
    """

    def __init__(self, hidden: int = 16) -> None:
        super().__init__()
        self.colours = nn.Linear(2 * COLOURS, hidden)
        self.head = _head(hidden, 2)

    def forward(self, last: Tensor, first: Tensor) -> Tensor:
        colours = torch.cat((last, first), 3).transpose(3, 4)
        return self.head(F.relu(self.colours(3 * colours))).transpose(3, 4)


class ControlMap(nn.Module):
    """Features for each patch, from the controls alone. From waves of those, it soon learns where an arm is."""

    def __init__(self, controls: int, width: int, hidden: int = 256, channels: int = 8) -> None:
        super().__init__()
        self.frequencies = nn.Linear(controls, hidden // 2)
        self.inner = nn.Sequential(nn.Linear(hidden, hidden), nn.SiLU(), nn.Linear(hidden, hidden), nn.SiLU())
        self.places = nn.Linear(hidden, GRID * GRID * channels)
        self.outer = nn.Conv2d(channels, width, 3, padding=1)

    def forward(self, controls: Tensor) -> Tensor:
        angles = self.frequencies(controls)
        places = self.places(self.inner(torch.cat((angles.sin(), angles.cos()), 1)))
        return self.outer(places.view(len(controls), GRID, GRID, -1).permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


class SpriteMotion(nn.Module):
    """The log odds of each sprite's next step along each axis, from its place and its last two steps."""

    def __init__(self, hidden: int = 128) -> None:
        super().__init__()
        self.frequencies = nn.Linear(6, hidden // 2)
        self.inner = nn.Sequential(
            nn.Linear(hidden + 4 * STEPS + 8, hidden), nn.SiLU(), nn.Linear(hidden, hidden), nn.SiLU()
        )
        self.head = _head(hidden, 2 * (STEPS + 1))

    def forward(self, layers: Layers, kinds: Tensor) -> Tensor:
        centres, steps = layers.centres(), layers.tracks.diff(dim=2)
        lengths = torch.cat((centres, 2 * steps.flatten(2) / centres.new_tensor(layers.sprites.shape[3:] * 2)), 2)
        angles = self.frequencies(8 * lengths)
        known = (angles.sin(), angles.cos(), 4 * lengths, _one_hot(steps).flatten(2), kinds[:, None].expand_as(centres))
        odds, inertia = self.head(self.inner(torch.cat(known, 2))).unflatten(2, (2, -1)).split(STEPS, 3)
        return odds + (INERTIA + inertia) * _one_hot(steps[:, :, -1])


class ResidualBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.inner = nn.Conv2d(width, width, 3, padding=1)
        self.outer = nn.Conv2d(width, width, 3, padding=1)
        self.modulation = nn.Linear(CONDITION, 2 * width)
        nn.init.zeros_(self.outer.weight)

    def forward(self, hidden: Tensor, condition: Tensor) -> Tensor:
        scale, shift = self.modulation(condition)[..., None, None].chunk(2, 1)
        return hidden + self.outer(F.silu(torch.addcmul(shift, self.inner(F.silu(hidden)), 1 + scale)))


def _head(width: int, outputs: int) -> nn.Linear:
    """It starts at zero, so an untrained student repeats what it sees."""
    head = nn.Linear(width, outputs)
    nn.init.zeros_(head.weight)
    nn.init.zeros_(head.bias)
    return head


def _one_hot(steps: Tensor) -> Tensor:
    return steps[..., None] == torch.arange(-REACH, REACH + 1, device=steps.device)


def _layers(cache: KVCache) -> Layers:
    if not cache.found:
        cache.found = separated(list(cache.latents.values()))
    return Layers(*cache.found)


def _remember(cache: KVCache, frame: Tensor, controls: Tensor | None) -> None:
    place, frame = cache.position, frame.clamp(-1, 1)
    if controls is None:
        cache.found = _layers(cache).followed(frame) if place >= OPENING else ()
    if place >= OPENING:
        cache.latents = {when: cache.latents[when] for when in (0, place - 1)}
    cache.latents[place] = frame
    if controls is not None and place:  # nothing leads to a video's first frame
        cache.controls = [controls.flatten(1), *cache.controls[: CONTROL_HISTORY - 2]]
    cache.advance(1)


def _steering(cache: KVCache, controls: Tensor) -> Tensor:
    """The newest row, and how it came about."""
    rows = [controls.flatten(1), *cache.controls]
    rows += rows[-1:] * (CONTROL_HISTORY - len(rows))
    changes = [(3 * (later - earlier)).tanh() for later, earlier in itertools.pairwise(rows)]
    return torch.cat((rows[0], *changes), 1)
