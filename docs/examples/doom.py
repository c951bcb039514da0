"""Recordings of ViZDoom's `basic` room, with Freedoom's textures. It needs `pip install vizdoom`.

python docs/examples/doom.py clips FOLDER
python docs/examples/doom.py score RUN OUT.png
"""

import itertools
import json
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
import vizdoom
from PIL import Image
from steering import best_shift, draw, played, share

from trainer.data.video.writing import write_mp4

EPISODES, FRAMES, SIDE, TICS = 240, 64, 64, 3
CLEARANCE = 22  # in the depth buffer's units
FLOOR_BLUE = 58  # the floor is about 72 in this channel, and the walls about 33
VIDEOS, LONG, LATE = 40, 256, 200


def recordings(seed: int, frames: int) -> Iterator[tuple[np.ndarray, list[list[str]]]]:
    """The player holds random keys, but does not walk up to a wall."""
    game, random = vizdoom.DoomGame(), np.random.RandomState(seed)
    game.load_config(str(Path(vizdoom.scenarios_path, "basic.cfg")))
    game.set_available_buttons([vizdoom.Button.MOVE_FORWARD, vizdoom.Button.TURN_LEFT_RIGHT_DELTA])
    game.set_screen_resolution(vizdoom.ScreenResolution.RES_320X240)
    game.set_screen_format(vizdoom.ScreenFormat.RGB24)
    game.set_depth_buffer_enabled(True)
    for switch in (game.set_window_visible, game.set_render_hud, game.set_render_weapon):
        switch(False)
    game.set_episode_timeout(0)
    game.set_seed(seed)
    game.init()
    while True:
        game.new_episode()
        game.make_action([0, random.randint(-180, 180)])
        rows, pictures, row = [], [], None
        for _ in range(frames):
            state = game.get_state()
            pictures.append(np.asarray(Image.fromarray(state.screen_buffer).resize((SIDE, SIDE), Image.Resampling.BOX)))
            is_blocked = state.depth_buffer[120, 80:240].min() < CLEARANCE
            while row is None or random.rand() < 0.25 or (is_blocked and "forward" in row):
                row = [[], ["forward"], ["left"], ["right"]][random.choice(4, p=[0.1, 0.4, 0.25, 0.25])]
            rows.append(row)
            game.make_action(["forward" in row, 2 * (("right" in row) - ("left" in row))], TICS)
        yield np.stack(pictures), rows


def clips(folder: str) -> None:
    for index, (frames, rows) in enumerate(itertools.islice(recordings(0, FRAMES), EPISODES)):
        write_mp4(Path(folder, f"room_{index:03d}.mp4"), [frames], 12, 10)
        Path(folder, f"room_{index:03d}.jsonl").write_text("".join(json.dumps({"keys": row}) + "\n" for row in rows))


def obeyed(videos: np.ndarray, turns: np.ndarray) -> str:
    seen = np.zeros((SIDE, SIDE), bool)
    seen[16:48, 8:56] = True
    across = best_shift(videos[:, LATE - 1 :], [(shift, 0) for shift in range(-6, 7)], seen)[..., 0]
    return share(across * turns[:, LATE - 1 : LONG - 1] >= 2, turns[:, LATE - 1 : LONG - 1] != 0)


def layouts(pictures: np.ndarray) -> torch.Tensor:
    return F.avg_pool2d(torch.from_numpy(pictures).permute(0, 3, 1, 2).float(), 4).flatten(1)


def are_rooms(videos: np.ndarray) -> np.ndarray:
    """For each frame, whether floor lies along its lower edge, and wall across its middle."""
    is_floor = videos[..., 2] > FLOOR_BLUE
    return (is_floor[:, :, -4:].mean((2, 3)) > 0.5) & (is_floor[:, :, 28:34].mean((2, 3)) < 0.15)


def score(run: str, out: str) -> None:
    real, rows = zip(*itertools.islice(recordings(1, LONG), VIDEOS), strict=True)
    real, turns = np.stack(real), np.array([[("right" in row) - ("left" in row) for row in own] for own in rows])
    videos = played(run, [own[:-1] for own in rows], real[:, 0])
    print(f"turns obeyed at frames {LATE} to {LONG}: {obeyed(videos, turns)}; in real play: {obeyed(real, turns)}")
    recorded = np.stack([frames for frames, _ in itertools.islice(recordings(2, FRAMES), 60)])
    known = layouts(np.concatenate(recorded))
    made, true = (
        torch.cdist(layouts(one[:, LATE::4].reshape(-1, SIDE, SIDE, 3)), known).amin(1).view(VIDEOS, -1).mean(1)
        for one in (videos, real)
    )
    print(f"late frames' distance from the nearest view of the room, over real play's: {made.mean() / true.mean():.2f}")
    rooms = are_rooms(videos[:, LATE:])
    print(f"late frames that show floor and wall: {share(rooms)}; in recordings: {share(are_rooms(recorded))}")
    print(f"videos in which most do: {share(rooms.mean(1) > 0.5)}; nine in ten: {share(rooms.mean(1) >= 0.9)}")
    draw(videos, out)


if __name__ == "__main__":
    {"clips": clips, "score": score}[sys.argv[1]](*sys.argv[2:])
